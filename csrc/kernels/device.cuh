// Device code that several kernels share.
#pragma once

#include <stdexcept>
#include <type_traits>

#include "kernels/launchers.hpp"

namespace gpumicro::kernels {

constexpr u32 kWholeWarp = ~0u;
constexpr u32 kMostThreads = 1024;  // As a launch bound, it keeps any block within the registers.

// The fast kernels give each block one tile: on an H100 that beat a grid-stride loop by 1 to 5%.
inline u32 blocks_for(u64 items, u64 items_per_block) {
  const u64 blocks = larger(ceil_div(items, items_per_block), 1);
  if (blocks >> 31)
    throw std::invalid_argument("the size needs more blocks than one launch can have");
  return u32(blocks);
}

// The dynamic shared memory to launch with. Too many loads in flight slow DRAM down, on some H100s
// by 0.8%, and claiming shared memory that a block does not need holds an SM to `blocks_per_sm`.
template <class Kernel>
int shared_bytes(const Queue& queue, Kernel kernel, Shape shape, int needed = 0) {
  int claim = needed;
  if (shape.blocks_per_sm) {
    constexpr int kBlockOverhead = 1024 + 256;  // the driver's reserve, and the kernels' own arrays
    const auto attribute = [&](cudaDeviceAttr which) {
      int value = 0;
      queue.check(cudaDeviceGetAttribute(&value, which, queue.device()), "cudaDeviceGetAttribute");
      return value;
    };
    const int per_sm = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
    int share = (per_sm / shape.blocks_per_sm - kBlockOverhead) / 256 * 256;
    if (shape.blocks_per_sm == 1) {  // Just over half is enough, and leaves room for L1.
      const int most = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) - kBlockOverhead;
      share = int(smaller(per_sm / 2 + 256, most));
    }
    claim = int(larger(needed, share));
  }
  // The limit stays with the kernel, so an earlier launch may have left it below the default.
  if (claim) {
    queue.check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, claim),
                "cudaFuncSetAttribute");
  }
  return claim;
}

// Returns what `instance` gives for the shape's unrolling, which it gets as a constant.
template <int Most, class Instance>
auto by_unroll(Shape shape, Instance instance) {
  if constexpr (Most > 1) {
    if (shape.unroll < Most) return by_unroll<Most / 2>(shape, instance);
  }
  if (shape.unroll != Most) throw std::invalid_argument("this kernel has no such unrolling");
  return instance(std::integral_constant<int, Most>());
}

// Untimed kernels loop over a grid of this size, which fills any GPU.
constexpr u32 kLoopThreads = 256, kLoopBlocks = 4096;
inline u32 loop_blocks(u64 items) {
  return blocks_for(smaller(items, kLoopThreads * kLoopBlocks), kLoopThreads);
}

__device__ inline u64 thread_index() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline u64 thread_count() { return u64(gridDim.x) * blockDim.x; }
__device__ inline u64* own_row(u64* tally) { return tally + blockIdx.x % kTallyRows * kTallyWords; }

// The loop of a grid that is smaller than its work. Blocks take whole tiles in turn, and that turn
// runs on from pass to pass, so that all get the same share. They also take turns at the rest.
template <class Tile, class Rest>
__device__ void take_turns(u32 whole_tiles, u32 passes, Tile do_tile, Rest do_rest) {
  if (whole_tiles > 0) {
    const u32 step = gridDim.x % whole_tiles;
    u32 tile = blockIdx.x % whole_tiles;
#pragma unroll 1  // More would put more in flight than the shape says.
    for (u64 turn = blockIdx.x; turn < u64(whole_tiles) * passes; turn += gridDim.x) {
      do_tile(u64(tile));
      tile += step;
      if (tile >= whole_tiles) tile -= whole_tiles;
    }
  }
  for (u32 pass = gridDim.x - 1 - blockIdx.x; pass < passes; pass += gridDim.x) do_rest();
}

__device__ inline u64 nanoseconds() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) : : "memory");
  return now;
}

template <class T>
__device__ T warp_sum(T value) {
  for (int distance = 16; distance > 0; distance /= 2)
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  return value;
}

#if __CUDA_ARCH__ >= 800
// One instruction adds 32 bits across a warp, so add three pieces that cannot overflow.
__device__ inline u64 warp_sum(u64 value) {
  constexpr u32 kBits = 22, kMask = (1 << kBits) - 1;
  u64 total = 0;
  for (u32 shift = 0; shift < 64; shift += kBits)
    total += u64(__reduce_add_sync(kWholeWarp, u32(value >> shift) & kMask)) << shift;
  return total;
}
#endif

// Returns the sum of every thread's value, but only to the block's first thread.
__device__ inline u64 block_sum(u64 value) {
  __shared__ u64 warps[32];
  value = warp_sum(value);
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
  __syncthreads();
  if (threadIdx.x >= 32) return 0;
  return warp_sum(threadIdx.x < blockDim.x / 32 ? warps[threadIdx.x] : 0);
}

// The flush has pushed the tally out of L2, and a kernel cannot end while an atomic waits for DRAM.
__device__ inline void prefetch_tally(const u64* tally) {
  if (blockIdx.x == 0 && threadIdx.x < kTallyRows)
    asm volatile("prefetch.global.L2 [%0];" : : "l"(tally + threadIdx.x * kTallyWords) : "memory");
}

// Adds every thread's value to tally[0]. One atomic a warp, and not a block, ends a short kernel
// 0.1 µs sooner on an H100. It costs a long one 2% of the read rate on an H200.
__device__ inline void add_sum(u64* tally, u64 value, bool by_warp = false) {
  if (by_warp) {
    value = warp_sum(value);
    const u32 row = u32(thread_index() / 32) % kTallyRows;
    if (threadIdx.x % 32 == 0) atomicAdd(tally + row * kTallyWords, value);
    return;
  }
  value = block_sum(value);
  if (threadIdx.x == 0) atomicAdd(own_row(tally), value);
}

// What a value that was read at this offset adds to the checksum.
__device__ inline u64 checksum_share(u32 value, u64 offset) { return checksum_of(value, offset); }
__device__ inline u64 checksum_share(uint2 v, u64 offset) {
  return u64(v.x) * lane_weight(offset / 4) + u64(v.y) * lane_weight(offset / 4 + 1);
}
__device__ inline u64 checksum_share(uint4 v, u64 offset) {
  constexpr u32 kStep = 2 * kWeight;  // from one lane's weight to the next
  u32 weight = lane_weight(offset / 4);
  asm("" : "+r"(weight));  // or nvcc works each of the four out anew, in twice the instructions
  return u64(v.x) * weight + u64(v.y) * (weight + kStep) + u64(v.z) * (weight + 2 * kStep) +
         u64(v.w) * (weight + 3 * kStep);
}

// Loads `Unroll` vectors that lie `step` bytes apart, all at once, and returns their checksum.
template <int Unroll>
__device__ u64 read_vectors(std::uintptr_t address, u64 offset, u32 step) {
  uint4 v[Unroll];
#pragma unroll
  for (int u = 0; u < Unroll; ++u)
    v[u] = __ldcg(reinterpret_cast<const uint4*>(address + offset + u * step));
  u64 sum = 0;
#pragma unroll
  for (int u = 0; u < Unroll; ++u) sum += checksum_share(v[u], offset + u * step);
  return sum;
}

// The same for as many as come before `end`, one at a time. The last may be cut short.
__device__ __noinline__ inline u64 read_until(std::uintptr_t address, u64 offset, u32 step,
                                              u64 end) {
  u64 sum = 0;
  for (; offset + 16 <= end; offset += step) sum += read_vectors<1>(address, offset, step);
  return sum + checksum_of_bytes(reinterpret_cast<const u8*>(address), offset, end);
}

// These two take the bytes after the last whole vector of a span that starts on a vector.
__device__ inline u64 loose_checksum(Span span) {
  return checksum_of_bytes(span.bytes(), span.size / 16 * 16, span.size);
}
__device__ inline void write_loose_bytes(Span span, Pattern pattern) {
  for (u64 at = span.size / 16 * 16; at < span.size; ++at) span.bytes()[at] = pattern.byte(at);
}

#if __CUDA_ARCH__ >= 800
__device__ inline u64 l2_policy(bool evict_last) {
  u64 last, normal;
  asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(last));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(normal));
  return evict_last ? last : normal;
}
#endif

// On sm_120 and sm_121, a bulk load into shared::cluster becomes a call into the driver, which is
// reported to reserve 3.5 GB for it. A load into shared::cta does not, but needs CUDA 12.8. An
// older nvcc has no machine code for those GPUs, and CMakeLists.txt gives them PTX without TMA.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define GPUMICRO_BULK_DESTINATION "shared::cta"
#else
#define GPUMICRO_BULK_DESTINATION "shared::cluster"
#endif

#if __CUDA_ARCH__ >= 900
// One thread's TMA loads into shared memory, one at a time.
class BulkLoader {
 public:
  __device__ BulkLoader(void* tile, u64* barrier)
      : tile(__cvta_generic_to_shared(tile)), barrier_(__cvta_generic_to_shared(barrier)) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\nfence.proxy.async.shared::cta;"
                 :
                 : "r"(barrier_)
                 : "memory");
  }

  __device__ void start(u64 address, u32 bytes, bool evict_last) const {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %2;\n"
        "cp.async.bulk." GPUMICRO_BULK_DESTINATION
        ".global.mbarrier::complete_tx::bytes.L2::cache_hint [%1], [%3], %2, [%0], %4;"
        :
        : "r"(barrier_), "r"(tile), "r"(bytes), "l"(address), "l"(l2_policy(evict_last))
        : "memory");
  }

  __device__ void finish() {
    asm volatile(
        "{\n"
        ".reg .pred done;\n"
        "waiting:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra waiting;\n"
        "}"
        :
        : "r"(barrier_), "r"(phase_)
        : "memory");
    phase_ ^= 1;
  }

  const u32 tile;

 private:
  u32 barrier_, phase_ = 0;
};
#endif

// A load that pins its line in L2, where the GPU can. Such lines outlive ordinary traffic.
__device__ inline uint4 load_pinning(const uint4* address) {
#if __CUDA_ARCH__ >= 800
  uint4 v;
  asm volatile("ld.global.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(address), "l"(l2_policy(true)));
  return v;
#else
  return __ldcg(address);
#endif
}

// A span at any address, as aligned 16-byte vectors with up to 15 loose bytes on each side.
struct Vectors {
  explicit Vectors(Span span)
      : head(smaller(-span.address % 16, span.size)),
        count((span.size - head) / 16),
        loose(span.size - 16 * count),
        data(reinterpret_cast<ulonglong2*>(span.address + head)) {}

  __device__ u64 loose_offset(u64 i) const { return i < head ? i : i + 16 * count; }

  u64 head, count, loose;
  ulonglong2* data;
};

// Stores `Unroll` vectors of the pattern, a block's width apart. `word` is the first one's index.
// The pattern's first product is a running sum here, which halves the instructions.
template <int Unroll>
__device__ void write_vectors(ulonglong2* first, Pattern pattern, u64 word) {
  u64 scaled = (pattern.key + word) * kMix1;
#pragma unroll
  for (int u = 0; u < Unroll; ++u, scaled += 2 * blockDim.x * kMix1)
    first[u * blockDim.x] = {mix_scaled(scaled), mix_scaled(scaled + kMix1)};
}

__device__ inline ulonglong2 pattern_vector(Pattern pattern, u64 offset) {
  if (offset % 8 == 0) return {pattern.word(offset / 8), pattern.word(offset / 8 + 1)};
  return {pattern.bytes_at(offset), pattern.bytes_at(offset + 8)};
}

}  // namespace gpumicro::kernels
