#include "kernels/device.cuh"

namespace gpumicro::kernels {
namespace {

constexpr u32 kThreads = 1024, kLapUnroll = 4;

__device__ u64 follow(u64 address) {
  asm volatile("ld.global.ca.u64 %0, [%0];" : "+l"(address) : : "memory");
  return address;
}

__global__ void link_kernel(Chain chain) {
  for (u64 step = thread_index(); step < chain.nodes; step += thread_count())
    *chain.node(step) = chain.link(step);
}

// The whole block first takes one lap in the chase's order. That leaves this SM's L1, and L2, as an
// endless chase would, and proves that no pointer leads out of the buffer.
__global__ void __launch_bounds__(kThreads)
    chase_kernel(Chain chain, u64 start, u32 steps, Chase* out) {
  u64 bad = 0;
  for (u64 base = 0; base < chain.nodes; base += kThreads * kLapUnroll) {
    u64 found[kLapUnroll];
#pragma unroll
    for (u32 u = 0; u < kLapUnroll; ++u) {
      const u64 step = smaller(base + u * kThreads + threadIdx.x, chain.nodes - 1);
      found[u] = follow(reinterpret_cast<u64>(chain.node(start + step)));
    }
#pragma unroll
    for (u32 u = 0; u < kLapUnroll; ++u) {
      const u64 step = base + u * kThreads + threadIdx.x;
      bad += step < chain.nodes && found[u] != chain.link(start + step);
    }
    __syncthreads();
  }
  if (bad) atomicAdd(&out->bad_links, bad);
  if (__syncthreads_or(bad != 0) || threadIdx.x != 0) return;

  const u64 goal = reinterpret_cast<u64>(chain.node(start + steps));
  u64 at = reinterpret_cast<u64>(chain.node(start));
  const u64 began_ns = nanoseconds(), began = clock64();
#pragma unroll 32
  for (u32 step = 0; step < steps; ++step) at = follow(at);
  if (at != goal) return;  // also holds the clocks back until the last load is in
  out->cycles = clock64() - began;
  out->nanoseconds = nanoseconds() - began_ns;
  out->arrived = 1;
}

struct PlainLoads {
  u64 value;

  __device__ void start(u64 address) {
    asm volatile("ld.volatile.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
  }
  __device__ u64 finish() const { return value; }
};

// Each address, and the word due there, is worked out while the load before it is in flight.
template <class Loads>
__device__ void chase_pattern(Loads loads, Chain chain, Pattern pattern, u64 start, u32 steps,
                              Chase* out) {
  const u64 base = chain.span.address;
  u64 at = reinterpret_cast<u64>(chain.node(start)), bad = 0;
  const u64 began_ns = nanoseconds(), began = clock64();
#pragma unroll 1
  for (u32 step = 0; step < steps; ++step) {
    loads.start(at);
    const u64 due = pattern.word((at - base) / 8), next = chain.link(start + step);
    const bool right = loads.finish() == due;
    at = right ? next : base;
    bad += !right;
  }
  out->bad_links = bad;
  if (bad) return;
  out->cycles = clock64() - began;
  out->nanoseconds = nanoseconds() - began_ns;
  out->arrived = 1;
}

__global__ void far_kernel(Chain chain, Pattern pattern, u64 start, u32 steps, Chase* out) {
  chase_pattern(PlainLoads{}, chain, pattern, start, steps, out);
}

#if __CUDA_ARCH__ >= 900
struct BulkLoads {
  BulkLoader loader;
  const volatile u64* tile;

  __device__ void start(u64 address) const { loader.start(address, 16, false); }
  __device__ u64 finish() {
    loader.finish();
    return *tile;
  }
};
#endif

__global__ void far_tma_kernel(Chain chain, Pattern pattern, u64 start, u32 steps, Chase* out) {
#if __CUDA_ARCH__ >= 900
  __shared__ __align__(128) u64 tile[2];
  __shared__ u64 arrival;
  chase_pattern(BulkLoads{{tile, &arrival}, tile}, chain, pattern, start, steps, out);
#endif
}

}  // namespace

void link(const Queue& queue, const Chain& chain) {
  link_kernel<<<loop_blocks(chain.nodes), kLoopThreads, 0, queue.stream()>>>(chain);
  queue.check_launch("the link kernel");
}

void chase(const Queue& queue, const Chain& chain, u64 start, u32 steps) {
  chase_kernel<<<1, kThreads, 0, queue.stream()>>>(chain, start % chain.nodes, steps,
                                                   reinterpret_cast<Chase*>(queue.tally()));
  queue.check_launch("the chase kernel");
}

void chase_far(const Queue& queue, const Chain& chain, Pattern pattern, u64 start, u32 steps,
               bool tma) {
  (tma ? far_tma_kernel : far_kernel)<<<1, 1, 0, queue.stream()>>>(
      chain, pattern, start % chain.nodes, steps, reinterpret_cast<Chase*>(queue.tally()));
  queue.check_launch("the chase kernel");
}

}  // namespace gpumicro::kernels
