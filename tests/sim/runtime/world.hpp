// The state of the simulated machine. Device memory is host memory, with an owner on record.
#pragma once

#include <cuda_runtime_api.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "cuda/queue.hpp"
#include "pattern/words.hpp"

namespace sim {

using gpumicro::Span, gpumicro::u32, gpumicro::u64, gpumicro::u8;

constexpr int kPinned = -1, kPageable = -2;  // owners of memory, beside the devices

struct Device {
  std::string name;
  int capability, copy_engines, most_peers;
  u64 memory_bytes, l2_bytes;
  double port_gbps;  // shared by all its peer traffic in one direction
  bool can_register, coherent;
  int node;

  bool active = false;
  u64 used_bytes = 0;
  bool integrated = false;
  u64 cached_bytes = 0;  // files that Linux keeps in its memory, and drops for an allocation
  std::set<int> peers{};
  std::set<std::string> loaded{};
};

// Either on a path, for the data that goes from `src` to `dst`, or at a `call`.
struct Fault {
  std::string kind, engine, access, mapping, call, log;  // an empty filter matches anything
  int src, dst, code;
  u64 after, length, every;
  bool unmapped;  // it also strikes the driver's copy with peer access off
  double chance;
  std::mt19937_64 dice;
  bool under_load;  // it strikes only while copies are queued on several streams
  u64 spares;       // so many transfers, before it begins
  double share;     // of a path's speed, which a fault of the kind "slow" leaves

  u64 seen = 0;

  // Call it once for each transfer or call that the fault applies to.
  bool is_due() { return ++seen > spares && seen % every == 0 && dice() * 0x1p-64 < chance; }
};

// A place in a stream, which an event names.
struct Mark {
  cudaStream_t stream;
  bool passed = false;
  double time = 0;
};

struct Step {
  std::function<void()> effect{};  // runs when the step is over
  double bytes = 0;
  std::map<std::string, double> uses{};  // the GB/s of each thing that it shares with others
  std::string excludes{};                // steps with the same name here take turns
  std::shared_ptr<Mark> waits_for{}, passes{};
  bool started = false;
};

constexpr double kLaunchSeconds = 2e-6;  // of an empty kernel, and of a caller's own

inline Step lasting(double seconds) { return {{}, seconds * 1e9, {{"a caller's kernel", 1}}}; }

struct Block {
  u64 size;
  int owner;
  std::string mapping = "peer";  // how a GPU other than its owner reaches it
  int file = -1;                 // once it has a cudaIpc handle
};

inline u64 whole_pages(u64 size) { return (size + 4095) / 4096 * 4096; }
void stop_sharing(std::uintptr_t address, const Block&);

struct World {
  std::recursive_mutex mutex;
  u32 serial = 0;  // in every UUID, so that two machines do not share their locks
  std::vector<Device> devices;
  int mig_slices = 1;  // so many devices in a row are one card, and share its PCI address
  std::map<std::pair<int, int>, double> gbps;  // by source and destination; none: no peer access
  double host_gbps = 0;                        // shared by all traffic to or from the host
  double far_node_gbps = 0;  // of memory that is bound to another node than the GPU's
  double pin_gbps = 0, sm_share = 1;
  int cuda_version = 0;
  bool has_vmm = true, has_peer_atomics = false, nccl_avoids_p2p = false;
  double nccl_share = 1;  // of a path's speed
  u64 shm_bytes = 0;
  std::string log_file;
  std::vector<Fault> faults;

  double now = 0;
  std::map<std::uintptr_t, Block> blocks;
  std::map<std::uintptr_t, std::pair<u64, int>> bindings;  // of host memory: its size and node
  std::set<cudaStream_t> streams;
  std::set<cudaEvent_t> events;
  // Writes that were dropped, as their writer still sees them: by writer and address.
  std::map<std::pair<int, std::uintptr_t>, std::vector<u8>> phantoms;
  cudaError_t sticky = cudaSuccess;
  u64 calls = 0, failing_call = 0, most_used_bytes = 0, gate_time_outs = 0, dirtyings = 0;
  u64 page_locks = 0;  // how often cudaHostRegister has really locked pages
};

extern World& world;
extern thread_local int current;  // -1 for a thread with no context
extern thread_local cudaError_t last_error;

int owner_of(const void* address);

// Every CUDA call goes through this, which may make it fail, hang or crash.
cudaError_t call(const char* name, const std::function<cudaError_t()>& body);
// The same for a call that gives something back: it does so even when it reports a failure.
cudaError_t release(const char* name, const std::function<cudaError_t()>& body);
void strike(const Fault&);  // for the kinds "error", "hang" and "crash"
// Whether a fault of a signal, such as "lost-flag", strikes on this path now.
bool strikes(const std::string& kind, int src, int dst);
void launch(const gpumicro::Queue&, const char* name, Step, bool whole_gpu = true);

// Work runs only when a wait forces it, so that a missing wait shows.
void drain(cudaStream_t);
void drain_device(int device);

// How a worker reaches memory: what that shares with other work, and what the faults do to it.
struct Access {
  int worker;
  std::string engine;
  bool under_load = false;

  void charge(Step&, int src, int dst) const;
  // The bytes as the worker sees them. `scratch` holds them if they differ from the memory.
  const u8* read(Span, std::vector<u8>& scratch) const;
  void write(Span, const u8* data) const;
  Step copy(Span to, Span from) const;
};

}  // namespace sim

struct CUstream_st {
  int device;
  std::deque<sim::Step> steps{};
  bool copied = false;  // its last step ran on a copy engine
};

struct CUevent_st {
  int device;
  std::shared_ptr<sim::Mark> mark{};
};
