#include "kernels/sum.cuh"

namespace gpumicro::kernels {
namespace {

// A warp's tile is fixed, whatever the block size and alignment, so the result's bits are too.
// Four vectors of each operand a thread: with two, the atomics cost an H200 5% of its rate.
constexpr int kUnroll = 4, kMostThreads = 512;

template <class T>
struct alignas(16) Vector {
  static constexpr int kLength = 16 / sizeof(T);
  T items[kLength];
};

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
__global__ void __launch_bounds__(kMostThreads, 2)
    dot_kernel(const T* a, const T* b, u64 length, bool aligned, u64* tally) {
  using V = Vector<T>;
  const u32 lane = threadIdx.x % 32;
  const u64 tile = thread_index() / 32 * (32 * kUnroll), first = tile + lane;
  Products<T, Wide> products;
  if (aligned && (tile + 32 * kUnroll) * V::kLength <= length) {
    uint4 x[kUnroll], y[kUnroll];
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      x[u] = __ldg(reinterpret_cast<const uint4*>(a) + first + 32 * u);
      y[u] = __ldg(reinterpret_cast<const uint4*>(b) + first + 32 * u);
    }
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
  const double sum = warp_sum(products.total());
  if (lane < 3) add_exactly(tally, sum, lane);
}

}  // namespace

void dot(const Queue& queue, const Operands& operands, bool wide, Shape shape) {
  with_type(operands.dtype, [&](auto item) {
    using T = decltype(item);
    const auto kernel = wide ? dot_kernel<T, true> : dot_kernel<T, sizeof(T) == 8>;
    const u32 blocks = blocks_for(operands.length, shape.threads * kUnroll * Vector<T>::kLength);
    const int claim = shared_bytes(queue, kernel, shape);
    kernel<<<blocks, shape.threads, claim, queue.stream()>>>(
        reinterpret_cast<const T*>(operands.a), reinterpret_cast<const T*>(operands.b),
        operands.length, (operands.a | operands.b) % 16 == 0, queue.tally());
  });
  queue.check_launch("the dot kernel");
}

}  // namespace gpumicro::kernels
