// What machine.py and the tests call, through ctypes.
#include "world.hpp"

using namespace sim;

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT void sim_add_device(const char* name, int capability, int copy_engines, int most_peers,
                           u64 memory_bytes, u64 l2_bytes, double port_gbps, int can_register,
                           int coherent, int node) {
  world.devices.push_back({name, capability, copy_engines, most_peers, memory_bytes, l2_bytes,
                           port_gbps, can_register != 0, coherent != 0, node});
}

EXPORT void sim_set_host(int cuda_version, double far_node_gbps, double pin_gbps, double sm_share,
                         const char* log_file) {
  world.cuda_version = cuda_version;
  world.far_node_gbps = far_node_gbps;
  world.pin_gbps = pin_gbps;
  world.sm_share = sm_share;
  world.log_file = log_file;
}

EXPORT void sim_set_serial(u32 serial) { world.serial = serial; }

EXPORT void sim_set_mig_slices(int slices) { world.mig_slices = slices; }

EXPORT void sim_share_memory(int device, int integrated, u64 cached_bytes, u64 held_bytes) {
  world.devices.at(device).used_bytes = held_bytes;
  world.devices.at(device).integrated = integrated != 0;
  world.devices.at(device).cached_bytes = cached_bytes;
}

EXPORT void sim_set_gbps(int src, int dst, double gbps) {
  (src == kPinned && dst == kPinned ? world.host_gbps : world.gbps[{src, dst}]) = gbps;
}

EXPORT void sim_set_sharing(int has_vmm, int has_peer_atomics, int nccl_avoids_p2p,
                            double nccl_share, u64 shm_bytes) {
  world.has_vmm = has_vmm;
  world.has_peer_atomics = has_peer_atomics;
  world.nccl_avoids_p2p = nccl_avoids_p2p;
  world.nccl_share = nccl_share;
  world.shm_bytes = shm_bytes;
}

EXPORT void sim_add_fault(const char* kind, const char* engine, const char* access,
                          const char* mapping, const char* call, const char* log, int src, int dst,
                          int code, u64 after, u64 length, u64 every, u64 seed, double chance,
                          int unmapped, int under_load, u64 spares, double share) {
  const std::mt19937_64 dice(seed * 1'000'003 + world.faults.size());
  world.faults.push_back({kind, engine, access, mapping, call, log, src, dst, code, after, length,
                          every, unmapped != 0, chance, dice, under_load != 0, spares, share});
}

// The nth CUDA call from now fails; with 0, none does.
EXPORT void sim_fail_call(u64 n) { world.failing_call = n ? world.calls + n : 0; }

EXPORT long long sim_count(const char* what) {
  long long peers = 0, active = 0;
  for (const Device& device : world.devices) peers += device.peers.size(), active += device.active;
  const std::map<std::string, long long> counts{
      {"calls", world.calls},
      {"handles", world.blocks.size() + world.streams.size() + world.events.size()},
      {"peers", peers},
      {"active_devices", active},
      {"current_device", current},
      {"most_used_bytes", world.most_used_bytes},
      {"page_locks", world.page_locks},
      {"gate_time_outs", world.gate_time_outs},
      {"dirtyings", world.dirtyings},
  };
  return counts.at(what);
}

// What a caller's own CUDA code does.
EXPORT int sim_set_device(int device) { return cudaSetDevice(device); }
EXPORT int sim_enable_peer(int peer) { return cudaDeviceEnablePeerAccess(peer, 0); }
EXPORT int sim_synchronize(cudaStream_t stream) { return cudaStreamSynchronize(stream); }
EXPORT void sim_launch(cudaStream_t stream, double seconds) {
  stream->steps.push_back(lasting(kLaunchSeconds + seconds));
}
EXPORT int sim_create_stream(cudaStream_t* out) { return cudaStreamCreateWithFlags(out, 0); }
