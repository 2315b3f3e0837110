// Two kernels that read one span and write another, in any ratio. A kernel of a few microseconds
// pays for each instruction that it fetches, so whatever can be is settled before the launch.
#include "kernels/device.cuh"

namespace gpumicro::kernels {
namespace {

template <bool EvictLast>
__device__ uint4 load(const uint4* address) {
  return EvictLast ? load_pinning(address) : __ldcg(address);
}

__global__ void fold_source_kernel(Fold fold, Pattern pattern) {
  u64* words = reinterpret_cast<u64*>(fold.source.address);
  for (u64 i = thread_index(); i < fold.source.size / 8; i += thread_count())
    words[i] = fold.source_word(pattern, i);
}

struct Side {
  explicit Side(Span span) : data(reinterpret_cast<uint4*>(span.address)), count(span.size / 16) {}

  uint4* data;
  u64 count;
};

template <int Unroll, int MostStreams, bool EvictLast>
__global__ void __launch_bounds__(kMostThreads) fold_kernel(Side to, Side from, u64 period) {
  const u64 first = u64(blockIdx.x) * blockDim.x * Unroll + threadIdx.x;
  uint4 v[Unroll][MostStreams] = {};
#pragma unroll
  for (int u = 0; u < Unroll; ++u) {
    const u64 i = first + u * blockDim.x;
#pragma unroll
    for (int stream = 0; stream < MostStreams; ++stream) {
      const u64 at = i + stream * period;
      if (i < period && at < from.count) v[u][stream] = load<EvictLast>(from.data + at);
    }
  }
#pragma unroll
  for (int u = 0; u < Unroll; ++u) {
    const u64 i = first + u * blockDim.x;
    if (i >= period) return;
    uint4 all{};
#pragma unroll
    for (const uint4 one : v[u]) all = {all.x ^ one.x, all.y ^ one.y, all.z ^ one.z, all.w ^ one.w};
    to.data[i] = all;
#pragma unroll 1
    for (u64 at = i + period; at < to.count; at += period) to.data[at] = all;
  }
}

template <bool EvictLast>
auto fold_kernel_for(u64 streams, int unroll) {
  if (streams <= 2 && unroll == 4) return fold_kernel<4, 2, EvictLast>;
  if (streams <= 2 && unroll == 2) return fold_kernel<2, 2, EvictLast>;
  if (streams <= 2 && unroll == 1) return fold_kernel<1, 2, EvictLast>;
  if (streams <= 4 && unroll == 2) return fold_kernel<2, 4, EvictLast>;
  if (streams <= 4 && unroll == 1) return fold_kernel<1, 4, EvictLast>;
  if (streams <= kMostFoldStreams && unroll == 1)
    return fold_kernel<1, kMostFoldStreams, EvictLast>;
  throw std::invalid_argument("a thread of the fold kernel can have at most 8 loads in flight");
}

// Each block takes the next `per_block` vectors, which are whole lines, until none is left.
struct Portions {
  // The larger span has `most_vectors`, of which a block takes `tile`. The other keeps pace.
  Portions(Span span, u64 most_vectors, u32 tile)
      : data(reinterpret_cast<uint4*>(span.address)),
        per_block(u32(8 * ceil_div(larger(span.size / 16, 1) * tile, 8 * most_vectors))),
        whole(u32(span.size / 16 / per_block)),
        rest(u32(span.size / 16 % per_block)),
        loose_bytes(span.size % 16) {}

  __device__ u64 first() const { return u64(blockIdx.x) * per_block; }
  __device__ u32 count() const {
    return blockIdx.x < whole ? per_block : blockIdx.x == whole ? rest : 0;
  }
  __device__ Span span() const {
    const u64 size = 16 * (u64(whole) * per_block + rest) + loose_bytes;
    return {reinterpret_cast<std::uintptr_t>(data), size};
  }

  uint4* data;
  u32 per_block, whole, rest, loose_bytes;
};

__device__ __noinline__ u64 spread_loose_bytes(Span to, Span from, Pattern pattern) {
  write_loose_bytes(to, pattern);
  return loose_checksum(from);
}

__device__ void write_portion(Portions to, Pattern pattern) {
  const u32 writes = to.count();
#pragma unroll 1
  for (u32 i = threadIdx.x; i < writes; i += blockDim.x)
    write_vectors<1>(reinterpret_cast<ulonglong2*>(to.data) + to.first() + i, pattern,
                     2 * (to.first() + i));
}

template <int Unroll, bool EvictLast>
__global__ void spread_kernel(Portions to, Portions from, Pattern pattern, bool warp_sums,
                              u64* tally) {
  prefetch_tally(tally);
  const u64 first_read = from.first() + threadIdx.x;
  const u32 reads = from.count();
  uint4 v[Unroll] = {};
  if (reads == Unroll * blockDim.x) {  // as in nearly every block, if reads are the larger share
#pragma unroll
    for (int u = 0; u < Unroll; ++u)
      v[u] = load<EvictLast>(from.data + first_read + u * blockDim.x);
  } else {
#pragma unroll
    for (int u = 0; u < Unroll; ++u)
      if (threadIdx.x + u * blockDim.x < reads)
        v[u] = load<EvictLast>(from.data + first_read + u * blockDim.x);
  }
  write_portion(to, pattern);
  if (reads == 0 && blockIdx.x > 0) return;
  u64 sum = 0;
#pragma unroll
  for (int u = 0; u < Unroll; ++u) sum += checksum_share(v[u], 16 * (first_read + u * blockDim.x));
  if (to.loose_bytes + from.loose_bytes && thread_index() == 0)
    sum += spread_loose_bytes(to.span(), from.span(), pattern);
  add_sum(tally, sum, warp_sums);
}

}  // namespace

void fill_fold_source(const Queue& queue, const Fold& fold, Pattern pattern) {
  const u32 blocks = loop_blocks(fold.source.size / 8);
  fold_source_kernel<<<blocks, kLoopThreads, 0, queue.stream()>>>(fold, pattern);
  queue.check_launch("the kernel that fills a fold's source");
}

void fold(const Queue& queue, const Fold& fold, Shape shape) {
  const u64 period = fold.period / 16, streams = ceil_div(fold.source.size, fold.period);
  const auto kernel = shape.evict_last ? fold_kernel_for<true>(streams, shape.unroll)
                                       : fold_kernel_for<false>(streams, shape.unroll);
  const u32 blocks = blocks_for(period, shape.threads * shape.unroll);
  const int claim = shared_bytes(queue, kernel, shape);
  kernel<<<blocks, shape.threads, claim, queue.stream()>>>(Side(fold.destination),
                                                           Side(fold.source), period);
  queue.check_launch("the fold kernel");
}

void spread(const Queue& queue, Span destination, Span source, Pattern pattern, Shape shape) {
  const auto kernel = by_unroll<4>(shape, [&](auto unroll) {
    return shape.evict_last ? spread_kernel<unroll(), true> : spread_kernel<unroll(), false>;
  });
  const u64 most_vectors = larger(larger(destination.size, source.size) / 16, 1);
  const u32 tile = shape.threads * shape.unroll, blocks = blocks_for(most_vectors, tile);
  const Portions to(destination, most_vectors, tile), from(source, most_vectors, tile);
  const int claim = shared_bytes(queue, kernel, shape);
  kernel<<<blocks, shape.threads, claim, queue.stream()>>>(to, from, pattern, shape.warp_sums,
                                                           queue.tally());
  queue.check_launch("the spread kernel");
}

}  // namespace gpumicro::kernels
