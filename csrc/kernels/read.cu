// Loads here bypass L1 (ld.cg), so that repeated passes over a small buffer measure L2.
#include "kernels/device.cuh"

namespace gpumicro::kernels {
namespace {

__device__ u64 share(u32 value, u64 offset) { return checksum_of(value, offset); }
__device__ u64 share(uint2 v, u64 offset) {
  return u64(v.x) * lane_weight(offset / 4) + u64(v.y) * lane_weight(offset / 4 + 1);
}
__device__ u64 share(uint4 v, u64 offset) {
  return share(uint2{v.x, v.y}, offset) + share(uint2{v.z, v.w}, offset + 8);
}

template <int Unroll>
__global__ void coalesced_kernel(Span span, u32 tiles, u64* tally) {
  const auto* data = reinterpret_cast<const uint4*>(span.address);
  const u32 tile = blockIdx.x % tiles;
  const u64 first = u64(tile) * blockDim.x * Unroll + threadIdx.x;
  u64 sum = 0;
  if (tile + 1 < tiles || span.size % (16 * Unroll * blockDim.x) == 0) {
    uint4 v[Unroll];
#pragma unroll
    for (int u = 0; u < Unroll; ++u) v[u] = __ldcg(data + first + u * blockDim.x);
#pragma unroll
    for (int u = 0; u < Unroll; ++u) sum += share(v[u], 16 * (first + u * blockDim.x));
  } else {
    for (u64 i = first; i < span.size / 16; i += blockDim.x) sum += share(__ldcg(data + i), 16 * i);
    if (threadIdx.x == 0) sum += checksum_of_bytes(span.bytes(), span.size / 16 * 16, span.size);
  }
  add_block_sum(tally, sum);
}

// Neighbouring threads take neighbouring units of one access, so a wide access is coalesced.
struct Units {
  u64 count, per_access;
  u64 reciprocal;  // 2^64 / per_access, rounded up: exact while count * per_access < 2^64

  __device__ u64 access_of(u64 unit) const {
    return per_access == 1 ? unit : __umul64hi(unit, reciprocal);
  }
};

template <class Unit, int Unroll>
__global__ void scattered_kernel(Walk walk, Units units, u32 tiles, u64* tally) {
  const u64 first = u64(blockIdx.x % tiles) * blockDim.x * Unroll + threadIdx.x;
  const u64 size = walk.span.size;
  u64 offsets[Unroll];
  Unit values[Unroll] = {};
  const auto locate = [&](auto slot_of) {
#pragma unroll
    for (int u = 0; u < Unroll; ++u) {
      const u64 unit = smaller(first + u * blockDim.x, units.count - 1),
                access = units.access_of(unit);
      const u64 offset =
          slot_of(access) * walk.stride + (unit - access * units.per_access) * sizeof(Unit);
      offsets[u] = first + u * blockDim.x < units.count ? offset : size;
    }
  };
  if (walk.order == Order::gather) {  // with no branch between them, the table's loads overlap
    locate([&](u64 access) { return u64(__ldg(walk.table + access)); });
  } else {
    locate([&](u64 access) { return walk.slot(access); });
  }
#pragma unroll
  for (int u = 0; u < Unroll; ++u) {
    if (offsets[u] + sizeof(Unit) <= size)
      values[u] = __ldcg(reinterpret_cast<const Unit*>(walk.span.address + offsets[u]));
  }
  u64 sum = 0;
#pragma unroll
  for (int u = 0; u < Unroll; ++u) {
    const bool whole = offsets[u] + sizeof(Unit) <= size;
    sum += whole ? share(values[u], offsets[u])
                 : checksum_of_bytes(walk.span.bytes(), offsets[u], size);
  }
  add_block_sum(tally, sum);
}

__global__ void expected_kernel(Walk walk, Pattern pattern, u64* tally) {
  u64 sum = 0;
  for (u64 slot = thread_index(); slot < walk.slots; slot += thread_count()) {
    sum += walk.expected_checksum(pattern, slot);
  }
  add_block_sum(tally, sum);
}

__global__ void table_kernel(Walk walk) {
  for (u64 i = thread_index(); i < walk.slots; i += thread_count())
    walk.table[i] = walk.shuffle(u32(i));
}

// Blocks start in order, so pass follows pass and a buffer larger than L2 cannot hide in it.
template <int Unroll>
void read_coalesced(const Queue& queue, Span span, u32 passes, Shape shape) {
  const auto kernel = coalesced_kernel<Unroll>;
  const u32 tiles = blocks_for(span.size, 16 * Unroll * shape.threads);
  const int claim = shared_bytes(queue, kernel, shape);
  kernel<<<blocks_for(u64(tiles) * passes, 1), shape.threads, claim, queue.stream()>>>(
      span, tiles, queue.tally());
}

template <class Unit, int Unroll>
void read_scattered(const Queue& queue, const Walk& walk, u32 passes, int threads) {
  const u64 per_access = walk.width / sizeof(Unit);
  const Units units{walk.slots * per_access, per_access, ~0ull / per_access + 1};
  const u32 tiles = blocks_for(units.count, Unroll * threads);
  scattered_kernel<Unit, Unroll>
      <<<blocks_for(u64(tiles) * passes, 1), threads, 0, queue.stream()>>>(walk, units, tiles,
                                                                           queue.tally());
}

template <int Unroll>
void read_widest(const Queue& queue, const Walk& walk, u32 passes, int threads) {
  const u64 both = walk.width | walk.stride;
  const auto launch = both % 16 == 0  ? read_scattered<uint4, Unroll>
                      : both % 8 == 0 ? read_scattered<uint2, Unroll>
                      : both % 4 == 0 ? read_scattered<u32, Unroll>
                      : both % 2 == 0 ? read_scattered<unsigned short, Unroll>
                                      : read_scattered<u8, Unroll>;
  launch(queue, walk, passes, threads);
}

}  // namespace

void read(const Queue& queue, const Walk& walk, u32 passes, Shape shape) {
  if (walk.order == Order::coalesced) {
    (shape.unroll == 8 ? read_coalesced<8> : read_coalesced<4>)(queue, walk.span, passes, shape);
  } else {
    (shape.unroll == 8 ? read_widest<8> : read_widest<4>)(queue, walk, passes, shape.threads);
  }
  queue.check_launch("the read kernel");
}

void expected_checksum(const Queue& queue, const Walk& walk, Pattern pattern) {
  expected_kernel<<<loop_blocks(walk.slots), kLoopThreads, 0, queue.stream()>>>(walk, pattern,
                                                                                queue.tally());
  queue.check_launch("the checksum kernel");
}

void fill_table(const Queue& queue, const Walk& walk) {
  table_kernel<<<loop_blocks(walk.slots), kLoopThreads, 0, queue.stream()>>>(walk);
  queue.check_launch("the table kernel");
}

}  // namespace gpumicro::kernels
