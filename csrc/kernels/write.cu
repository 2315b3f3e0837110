#include "kernels/device.cuh"

namespace gpumicro::kernels {
namespace {

// Writes a tile that is cut short, or is of a span that does not start on a vector.
__device__ __noinline__ void write_odd_tile(Span span, Vectors vectors, Pattern pattern, u64 first,
                                            u64 end) {
  for (u64 i = first; i < smaller(end, vectors.count); i += blockDim.x)
    vectors.data[i] = pattern_vector(pattern, vectors.head + 16 * i);
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x < vectors.loose) {
    const u64 offset = vectors.loose_offset(threadIdx.x);
    span.bytes()[offset] = pattern.byte(offset);
  }
}

// A plain tile is whole and aligned. If all tiles are plain, the kernel has no branch and reads
// only its first two arguments. That spares a short write some cache misses.
template <int Unroll, bool AllPlain>
__global__ void write_kernel(Pattern pattern, Vectors vectors, u32 plain_tiles, Span span) {
  const u64 first = u64(blockIdx.x) * blockDim.x * Unroll + threadIdx.x;
  if (AllPlain || blockIdx.x < plain_tiles) {
    write_vectors<Unroll>(vectors.data + first, pattern, 2 * first);
  } else {
    write_odd_tile(span, vectors, pattern, first, first + blockDim.x * Unroll);
  }
}

constexpr u32 kLoopUnroll = 4;

__global__ void __launch_bounds__(kMostThreads)
    looping_write_kernel(Span span, Pattern pattern, u32 whole_tiles, u32 passes) {
  auto* data = reinterpret_cast<ulonglong2*>(span.address);
  const u32 per_tile = blockDim.x * kLoopUnroll;
  const auto write_tile = [&](u64 tile) {
    const u64 first = tile * per_tile + threadIdx.x;
    write_vectors<kLoopUnroll>(data + first, pattern, 2 * first);
  };
  take_turns(whole_tiles, passes, write_tile, [&] {
    for (u64 i = u64(whole_tiles) * per_tile + threadIdx.x; i < span.size / 16; i += blockDim.x)
      __stcg(data + i, pattern_vector(pattern, 16 * i));
    if (threadIdx.x == 0) write_loose_bytes(span, pattern);
  });
}

__global__ void share_kernel(Span span, Share share) {
  u64* words = reinterpret_cast<u64*>(span.address);
  for (u64 i = thread_index(); i < span.size / 8; i += thread_count()) words[i] = share.word(i);
}

}  // namespace

void write(const Queue& queue, Span span, Pattern pattern, u32 passes, Shape shape) {
  if (shape.blocks) {
    const int claim = shared_bytes(queue, looping_write_kernel, shape);
    const u32 whole_tiles = u32(span.size / 16 / (shape.threads * kLoopUnroll));
    looping_write_kernel<<<shape.blocks, shape.threads, claim, queue.stream()>>>(
        span, pattern, whole_tiles, passes);
  } else {
    const Vectors vectors(span);
    const u64 tile_bytes = 16 * shape.unroll * shape.threads;
    const dim3 grid(blocks_for(span.size, tile_bytes), passes);
    const u32 plain_tiles = span.address % 16 == 0 ? u32(span.size / tile_bytes) : 0;
    const auto kernel = by_unroll<4>(shape, [&](auto unroll) {
      return plain_tiles == grid.x ? write_kernel<unroll(), true> : write_kernel<unroll(), false>;
    });
    kernel<<<grid, shape.threads, 0, queue.stream()>>>(pattern, vectors, plain_tiles, span);
  }
  queue.check_launch("the write kernel");
}

void write_share(const Queue& queue, Span span, Share share) {
  share_kernel<<<loop_blocks(span.size / 8), kLoopThreads, 0, queue.stream()>>>(span, share);
  queue.check_launch("the share kernel");
}

}  // namespace gpumicro::kernels
