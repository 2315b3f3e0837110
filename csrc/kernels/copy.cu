#include "kernels/device.cuh"

namespace gpumicro::kernels {
namespace {

__device__ void copy_loose_bytes(Span destination, Span source) {
  for (u64 i = source.size / 16 * 16; i < source.size; ++i)
    destination.bytes()[i] = source.bytes()[i];
}

// Consecutive blocks take turns among 2^front_bits equal parts of the buffer.
template <int Unroll, bool EvictLast>
__global__ void sm_kernel(Span destination, Span source, u32 front_bits) {
  const u32 front = blockIdx.x & ((1u << front_bits) - 1);
  const u32 tile = front * (gridDim.x >> front_bits) + (blockIdx.x >> front_bits);
  const u64 first = u64(tile) * blockDim.x * Unroll + threadIdx.x, count = source.size / 16;
  const auto* from = reinterpret_cast<const uint4*>(source.address);
  auto* to = reinterpret_cast<uint4*>(destination.address);
  uint4 v[Unroll];
#pragma unroll
  for (int u = 0; u < Unroll; ++u) {
    const u64 i = first + u * blockDim.x;
    if (i < count) v[u] = EvictLast ? load_pinning(from + i) : from[i];
  }
#pragma unroll
  for (int u = 0; u < Unroll; ++u) {
    const u64 i = first + u * blockDim.x;
    if (i < count) to[i] = v[u];
  }
  if (first == 0) copy_loose_bytes(destination, source);
}

// One thread moves one tile into shared memory and out again.
__global__ void tma_kernel(Span destination, Span source, u32 tile_bytes, bool evict_last) {
#if __CUDA_ARCH__ >= 900
  extern __shared__ __align__(128) u8 staging[];
  __shared__ u64 arrival;
  if (blockIdx.x == 0) copy_loose_bytes(destination, source);
  const u64 offset = u64(blockIdx.x) * tile_bytes;
  const u32 bytes = u32(smaller(tile_bytes, source.size / 16 * 16 - offset));
  if (bytes == 0) return;
  const u32 tile = __cvta_generic_to_shared(staging), barrier = __cvta_generic_to_shared(&arrival);
  asm volatile(
      "{\n"
      ".reg .pred done;\n"
      "mbarrier.init.shared::cta.b64 [%0], 1;\n"
      "fence.proxy.async.shared::cta;\n"
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %2;\n"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%1], "
      "[%3], %2, [%0], %5;\n"
      "waiting:\n"
      "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], 0;\n"
      "@!done bra waiting;\n"
      "cp.async.bulk.global.shared::cta.bulk_group [%4], [%1], %2;\n"
      "cp.async.bulk.commit_group;\n"
      "cp.async.bulk.wait_group.read 0;\n"
      "}"
      :
      : "r"(barrier), "r"(tile), "r"(bytes), "l"(source.address + offset),
        "l"(destination.address + offset), "l"(l2_policy(evict_last))
      : "memory");
#endif
}

}  // namespace

void copy_sm(const Queue& queue, Span destination, Span source, Shape shape) {
  const auto kernel = shape.unroll == 2
                          ? (shape.evict_last ? sm_kernel<2, true> : sm_kernel<2, false>)
                          : (shape.evict_last ? sm_kernel<1, true> : sm_kernel<1, false>);
  const u64 per_front =
      blocks_for(source.size / 16, u64(shape.threads) * shape.unroll * shape.fronts);
  kernel<<<blocks_for(per_front * shape.fronts, 1), shape.threads, 0, queue.stream()>>>(
      destination, source, __builtin_ctz(shape.fronts));
  queue.check_launch("the SM copy kernel");
}

void copy_tma(const Queue& queue, Span destination, Span source, Shape shape) {
  const int claim = shared_bytes(queue, tma_kernel, shape, shape.tile_bytes);
  tma_kernel<<<blocks_for(source.size / 16 * 16, shape.tile_bytes), 1, claim, queue.stream()>>>(
      destination, source, shape.tile_bytes, shape.evict_last);
  queue.check_launch("the TMA copy kernel");
}

}  // namespace gpumicro::kernels
