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

}  // namespace gpumicro::kernels
