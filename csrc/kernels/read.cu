// Loads here bypass L1 (ld.cg), so that repeated passes over a small buffer measure L2.
#include "kernels/device.cuh"

namespace gpumicro::kernels {
namespace {

constexpr u32 kLargestTile = 8 * kMostThreads;  // in loads

template <int Unroll>
__device__ u64 tile_offset(u64 tile) {
  return 16 * (tile * blockDim.x * Unroll + threadIdx.x);
}

// A grid's second dimension is the pass. Blocks start in order, so pass follows pass, and a buffer
// larger than L2 cannot hide in it. One block reads what follows the last whole tile.
template <int Unroll>
__global__ void coalesced_kernel(Span span, u32 whole_tiles, bool warp_sums, u64* tally) {
  prefetch_tally(tally);
  const u64 offset = tile_offset<Unroll>(blockIdx.x);
  const u32 step = 16 * blockDim.x;
  const u64 sum = blockIdx.x < whole_tiles ? read_vectors<Unroll>(span.address, offset, step)
                                           : read_until(span.address, offset, step, span.size);
  add_sum(tally, sum, warp_sums);
}

template <int Unroll>
__global__ void __launch_bounds__(kMostThreads, 1)
    looping_read_kernel(Span span, u32 whole_tiles, u32 passes, u64* tally) {
  const u32 step = 16 * blockDim.x;
  u64 sum = 0;
  take_turns(
      whole_tiles, passes,
      [&](u64 tile) { sum += read_vectors<Unroll>(span.address, tile_offset<Unroll>(tile), step); },
      [&] { sum += read_until(span.address, tile_offset<Unroll>(whole_tiles), step, span.size); });
  add_sum(tally, sum);
}

// An access is cut into units of one load each. Neighbouring threads take neighbouring units, so a
// wide access is coalesced. Division is by reciprocals, which are rounded up.
struct Units {
  static constexpr u32 kNearBits = 38;

  explicit Units(u64 per_access)
      : per_access(u32(per_access)),
        reciprocal(~0ull / per_access + 1),
        near_reciprocal((1ull << kNearBits) / per_access + 1) {}

  // Exact while unit * per_access < 2^64.
  __device__ u64 access_of(u64 unit) const {
    return per_access == 1 ? unit : __umul64hi(unit, reciprocal);
  }
  // Quicker, for a unit that is less than a tile past the end of the first access.
  __device__ u32 access_of_near(u32 unit) const {
    return per_access > kLargestTile ? unit >= per_access
                                     : u32(unit * near_reciprocal >> kNearBits);
  }

  u32 per_access;
  u64 reciprocal, near_reciprocal;
};

// The end of the buffer may cut the last access short, in the middle of a unit.
template <class Unit>
__device__ u64 cut_unit_checksum(const Walk& walk) {
  const u64 size = walk.span.size, begin = (walk.slots - 1) * walk.stride;
  if (size - begin >= walk.width) return 0;
  return checksum_of_bytes(walk.span.bytes(), size - (size - begin) % sizeof(Unit), size);
}

// A block has no loads in flight while it waits for the table. So an earlier one brings that to L2.
constexpr u64 kUnitsAhead = 2 << 20;

__device__ void prefetch_slot(const Walk& walk, u64 access) {
  if (access < walk.slots) asm volatile("prefetch.global.L2 [%0];" : : "l"(walk.table + access));
}

template <class Unit, int Unroll>
__global__ void scattered_kernel(Walk walk, Units units, bool warp_sums, u64* tally) {
  const u64 first_unit = u64(blockIdx.x) * blockDim.x * Unroll, base = units.access_of(first_unit);
  const u32 near = u32(first_unit - base * units.per_access) + threadIdx.x;
  u64 offsets[Unroll];
  const auto locate = [&](auto slot_of) {
#pragma unroll
    for (int u = 0; u < Unroll; ++u) {
      const u32 unit = near + u * blockDim.x, further = units.access_of_near(unit);
      const u64 access = base + further, slot = slot_of(smaller(access, walk.slots - 1));
      const u32 within = (unit - further * units.per_access) * u32(sizeof(Unit));
      offsets[u] = access < walk.slots ? slot * walk.stride + within : walk.span.size;
    }
  };
  if (walk.order == Order::gather) {  // with no branch between them, the table's loads overlap
    locate([&](u64 access) { return u64(__ldg(walk.table + access)); });
    if (threadIdx.x == 0) prefetch_slot(walk, units.access_of(first_unit + kUnitsAhead));
  } else if (walk.order == Order::random) {
    locate([&](u64 access) { return u64(walk.shuffle(u32(access))); });
  } else {
    locate([](u64 access) { return access; });
  }
  Unit values[Unroll] = {};
#pragma unroll
  for (int u = 0; u < Unroll; ++u) {
    if (offsets[u] + sizeof(Unit) <= walk.span.size)
      values[u] = __ldcg(reinterpret_cast<const Unit*>(walk.span.address + offsets[u]));
  }
  u64 sum = 0;
#pragma unroll
  for (int u = 0; u < Unroll; ++u) sum += checksum_share(values[u], offsets[u]);
  if (thread_index() == 0) sum += cut_unit_checksum<Unit>(walk);
  add_sum(tally, sum, warp_sums);
}

// For wide accesses, each of which a team of neighbouring threads shares. A thread finds one slot
// for all its loads. On an H200, finding one for each load leaves the SMs short of instructions.
template <int Unroll>
__global__ void wide_kernel(Walk walk, Units team, u32 accesses_ahead, bool warp_sums, u64* tally) {
  const u64 access = team.access_of(thread_index());
  u64 sum = 0;
  if (access < walk.slots) {
    const u64 begin = walk.slot(access) * walk.stride;
    if (walk.order == Order::gather && threadIdx.x == 0)
      prefetch_slot(walk, access + accesses_ahead);
    const u64 offset = begin + 16 * u32(thread_index() - access * team.per_access);
    const u32 step = 16 * team.per_access;
    sum = begin + walk.width <= walk.span.size
              ? read_vectors<Unroll>(walk.span.address, offset, step)
              : read_until(walk.span.address, offset, step, walk.span.size);
  }
  add_sum(tally, sum, warp_sums);
}

__global__ void expected_kernel(Walk walk, Pattern pattern, u64* tally) {
  u64 sum = 0;
  for (u64 slot = thread_index(); slot < walk.slots; slot += thread_count()) {
    sum += walk.expected_checksum(pattern, slot);
  }
  add_sum(tally, sum);
}

__global__ void table_kernel(Walk walk) {
  for (u64 i = thread_index(); i < walk.slots; i += thread_count())
    walk.table[i] = walk.shuffle(u32(i));
}

void read_coalesced(const Queue& queue, Span span, u32 passes, Shape shape) {
  const u64 tile_bytes = 16 * shape.unroll * shape.threads;
  const u32 tiles = blocks_for(span.size, tile_bytes), whole_tiles = u32(span.size / tile_bytes);
  if (shape.blocks) {
    const auto kernel =
        by_unroll<8>(shape, [](auto unroll) { return looping_read_kernel<unroll()>; });
    const int claim = shared_bytes(queue, kernel, shape);
    kernel<<<shape.blocks, shape.threads, claim, queue.stream()>>>(span, whole_tiles, passes,
                                                                   queue.tally());
    return;
  }
  const auto kernel = by_unroll<8>(shape, [](auto unroll) { return coalesced_kernel<unroll()>; });
  const dim3 grid(tiles, passes);
  const int claim = shared_bytes(queue, kernel, shape);
  kernel<<<grid, shape.threads, claim, queue.stream()>>>(span, whole_tiles, shape.warp_sums,
                                                         queue.tally());
}

template <class Unit>
void read_in_units(const Queue& queue, const Walk& walk, u32 passes, Shape shape) {
  const auto kernel =
      by_unroll<8>(shape, [](auto unroll) { return scattered_kernel<Unit, unroll()>; });
  const Units units(walk.width / sizeof(Unit));
  const dim3 grid(blocks_for(walk.slots * units.per_access, shape.unroll * shape.threads), passes);
  const int claim = shared_bytes(queue, kernel, shape);
  kernel<<<grid, shape.threads, claim, queue.stream()>>>(walk, units, shape.warp_sums,
                                                         queue.tally());
}

void read_in_teams(const Queue& queue, const Walk& walk, u32 passes, Shape shape) {
  const auto kernel = by_unroll<8>(shape, [](auto unroll) { return wide_kernel<unroll()>; });
  const Units team(walk.width / 16 / shape.unroll);
  const dim3 grid(blocks_for(walk.slots * team.per_access, shape.threads), passes);
  const u32 accesses_ahead = u32(16 * kUnitsAhead / walk.width);
  const int claim = shared_bytes(queue, kernel, shape);
  kernel<<<grid, shape.threads, claim, queue.stream()>>>(walk, team, accesses_ahead,
                                                         shape.warp_sums, queue.tally());
}

void read_scattered(const Queue& queue, const Walk& walk, u32 passes, Shape shape) {
  constexpr u64 kLeastTeamBytes = 64;  // what DRAM fetches at once
  if (walk.stride % 16 == 0 && walk.width % (kLeastTeamBytes * shape.unroll) == 0)
    return read_in_teams(queue, walk, passes, shape);
  const u64 both = walk.width | walk.stride;
  const auto widest = both % 16 == 0  ? read_in_units<uint4>
                      : both % 8 == 0 ? read_in_units<uint2>
                      : both % 4 == 0 ? read_in_units<u32>
                      : both % 2 == 0 ? read_in_units<unsigned short>
                                      : read_in_units<u8>;
  widest(queue, walk, passes, shape);
}

}  // namespace

void read(const Queue& queue, const Walk& walk, u32 passes, Shape shape) {
  if (walk.order == Order::coalesced) {
    read_coalesced(queue, walk.span, passes, shape);
  } else {
    read_scattered(queue, walk, passes, shape);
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
