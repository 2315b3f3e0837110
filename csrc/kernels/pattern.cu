// Checking the pattern: one fast pass that says whether anything is wrong, and slow ones that say
// what.
#include "kernels/device.cuh"

namespace gpumicro::kernels {
namespace {

constexpr u32 kThreads = 128, kUnroll = 4;
constexpr int kBlocksPerSm = 10;   // 0.7% faster than no limit on some H100s, and 0.2% on an H200
constexpr u64 kWordsPerTurn = 16;  // a thread's run: each run inspects one extra word

__global__ void match_kernel(Region region, Vectors vectors, u64* tally) {
  const u64 first = u64(blockIdx.x) * kThreads * kUnroll + threadIdx.x;
  u64 difference = 0;
  if (vectors.count > 0) {
    ulonglong2 found[kUnroll];
#pragma unroll
    for (u32 u = 0; u < kUnroll; ++u)
      found[u] = __ldcg(vectors.data + smaller(first + u * kThreads, vectors.count - 1));
#pragma unroll
    for (u32 u = 0; u < kUnroll; ++u) {
      const u64 i = smaller(first + u * kThreads, vectors.count - 1);
      const ulonglong2 expected =
          pattern_vector(region.pattern, region.origin + vectors.head + 16 * i);
      difference |= (found[u].x ^ expected.x) | (found[u].y ^ expected.y);
    }
  }
  if (first < vectors.loose) {
    const u64 offset = vectors.loose_offset(first);
    difference |= region.span.bytes()[offset] ^ region.pattern.byte(region.origin + offset);
  }
  if (__syncthreads_and(difference == 0) && threadIdx.x == 0) atomicAdd(own_row(tally), 1);
}

__global__ void census_kernel(Region region, Census* total) {
  Census own{};
  const u64 end = region.end_word();
  for (u64 begin = region.first_word() + thread_index() * kWordsPerTurn; begin < end;
       begin += thread_count() * kWordsPerTurn) {
    region.count(begin, smaller(begin + kWordsPerTurn, end), own);
  }
  for (u32 kind = kGood + 1; kind < kKinds; ++kind) {
    if (own.bytes[kind] == 0) continue;
    atomicAdd(&total->bytes[kind], own.bytes[kind]);
    atomicMax(&total->not_first[kind], own.not_first[kind]);
  }
  if (own.runs) atomicAdd(&total->runs, own.runs);
}

__global__ void change_kernel(Region region, u64 from, u64 kind, u64* not_first) {
  for (u64 word = from + thread_index(); word < region.end_word(); word += thread_count()) {
    if (~word < *static_cast<volatile u64*>(not_first)) return;  // an earlier change is known
    if (region.inspect(word).kind != kind) atomicMax(not_first, ~word);
  }
}

__global__ void inspect_kernel(Region region, u64 word, Inspection* out) {
  *out = region.inspect(word);
}

}  // namespace

u64 count_good_tiles(const Queue& queue, const Region& region) {
  const Vectors vectors(region.span);
  const u32 tiles = blocks_for(vectors.count, kThreads * kUnroll);
  Shape shape;
  shape.blocks_per_sm = kBlocksPerSm;
  const int claim = shared_bytes(queue, match_kernel, shape);
  match_kernel<<<tiles, kThreads, claim, queue.stream()>>>(region, vectors, queue.tally());
  queue.check_launch("the pattern check kernel");
  return tiles;
}

void census(const Queue& queue, const Region& region) {
  const u64 turns = ceil_div(region.end_word() - region.first_word(), kWordsPerTurn);
  census_kernel<<<loop_blocks(turns), kLoopThreads, 0, queue.stream()>>>(
      region, reinterpret_cast<Census*>(queue.tally()));
  queue.check_launch("the census kernel");
}

void find_change(const Queue& queue, const Region& region, u64 from, u64 kind) {
  change_kernel<<<loop_blocks(region.end_word() - from), kLoopThreads, 0, queue.stream()>>>(
      region, from, kind, queue.tally());
  queue.check_launch("the range kernel");
}

void inspect(const Queue& queue, const Region& region, u64 word) {
  inspect_kernel<<<1, 1, 0, queue.stream()>>>(region, word,
                                              reinterpret_cast<Inspection*>(queue.tally()));
  queue.check_launch("the inspection kernel");
}

}  // namespace gpumicro::kernels
