#include "kernels/sum.cuh"

namespace gpumicro::kernels {
namespace {

// A block's tile is fixed, whatever the launch shape and alignment, so the result's bits are too.
// Small tiles keep the loads in flight even: twice this size cost some H100s 0.4% of their rate.
constexpr int kUnroll = 2, kThreads = 128, kWarps = kThreads / 32;

template <class T>
struct alignas(16) Vector {
  static constexpr int kLength = 16 / sizeof(T);
  T items[kLength];
};

// Unlike __ldg, it keeps its rate when shared memory has taken most of L1.
__device__ uint4 load_once(const uint4* address) {
#if __CUDA_ARCH__ >= 700
  uint4 v;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(address));
  return v;
#else
  return __ldg(address);
#endif
}

template <class T>
__device__ Vector<T> load_items(const T* data, u64 first, u64 length) {
  Vector<T> v;
#pragma unroll
  for (int k = 0; k < v.kLength; ++k) v.items[k] = first + k < length ? data[first + k] : T(0.0f);
  return v;
}

// Compensated float32 is as exact as float64 here, and most GPUs lack the float64 rate to keep up.
template <class T, bool Wide>
struct Products {
  Compensated<float> halves[2];
  double wide = 0;

  __device__ void add(const Vector<T>& a, const Vector<T>& b) {
#pragma unroll
    for (int k = 0; k < a.kLength; ++k) {
      const auto x = widen(a.items[k]), y = widen(b.items[k]);
      if constexpr (Wide) {
        wide = fma(double(x), double(y), wide);
      } else {
        const float product = __fmul_rn(x, y);  // exact for the 16-bit types
        halves[k % 2].add(product);
        if constexpr (sizeof(T) == 4) halves[k % 2].error += fmaf(x, y, -product);
      }
    }
  }

  __device__ double total() const {
    if constexpr (Wide) return wide;
    return double(halves[0].sum) + double(halves[1].sum) +
           double(halves[0].error + halves[1].error);
  }
};

template <class T, bool Wide>
__global__ void __launch_bounds__(kThreads)
    dot_kernel(const T* a, const T* b, u64 length, bool aligned, u64* tally) {
  using V = Vector<T>;
  const u32 lane = threadIdx.x % 32;
  const u64 tile = thread_index() / 32 * (32 * kUnroll), first = tile + lane;
  Products<T, Wide> products;
  if (aligned && (tile + 32 * kUnroll) * V::kLength <= length) {
    uint4 x[kUnroll], y[kUnroll];
#pragma unroll
    for (int u = 0; u < kUnroll; ++u)
      x[u] = load_once(reinterpret_cast<const uint4*>(a) + first + 32 * u);
#pragma unroll
    for (int u = 0; u < kUnroll; ++u)
      y[u] = load_once(reinterpret_cast<const uint4*>(b) + first + 32 * u);
#pragma unroll
    for (int u = 0; u < kUnroll; ++u)
      products.add(reinterpret_cast<const V&>(x[u]), reinterpret_cast<const V&>(y[u]));
  } else {
#pragma unroll 1
    for (int u = 0; u < kUnroll; ++u) {
      const u64 item = (first + 32 * u) * V::kLength;
      products.add(load_items(a, item, length), load_items(b, item, length));
    }
  }
  // Atomics from each warp, in place of each block, cost an H200 5% of its rate.
  __shared__ double warps[kWarps];
  const double own = warp_sum(products.total());
  if (lane == 0) warps[threadIdx.x / 32] = own;
  __syncthreads();
  if (threadIdx.x >= 3) return;
  double sum = 0;
  for (const double each : warps) sum += each;
  add_exactly(tally, sum, lane);
}

}  // namespace

void dot(const Queue& queue, const Operands& operands, bool wide, Shape shape) {
  with_type(operands.dtype, [&](auto item) {
    using T = decltype(item);
    const auto kernel = wide ? dot_kernel<T, true> : dot_kernel<T, sizeof(T) == 8>;
    const u32 blocks = blocks_for(operands.length, kThreads * kUnroll * Vector<T>::kLength);
    const int claim = shared_bytes(queue, kernel, shape);
    kernel<<<blocks, kThreads, claim, queue.stream()>>>(
        reinterpret_cast<const T*>(operands.a), reinterpret_cast<const T*>(operands.b),
        operands.length, (operands.a | operands.b) % 16 == 0, queue.tally());
  });
  queue.check_launch("the dot kernel");
}

}  // namespace gpumicro::kernels
