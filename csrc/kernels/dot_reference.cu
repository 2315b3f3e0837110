// Data for the dot product, and the slow float64 sum that it is checked against.
#include "kernels/sum.cuh"

namespace gpumicro::kernels {
namespace {

// Uniform in [-1, 1]. Operand a takes the pattern's even words and b the odd ones.
template <class T>
__device__ T generated(Pattern pattern, u64 word) {
  const auto bits = static_cast<long long>(pattern.word(word));
  if constexpr (sizeof(T) == 8)
    return double(bits) * 0x1p-63;
  else
    return T(float(int(bits >> 32)) * 0x1p-31f);
}

template <class T>
__global__ void generate_kernel(T* a, T* b, u64 length, Pattern pattern) {
  for (u64 i = thread_index(); i < length; i += thread_count()) {
    a[i] = generated<T>(pattern, 2 * i);
    b[i] = generated<T>(pattern, 2 * i + 1);
  }
}

template <class T>
__global__ void reference_kernel(const T* a, const T* b, u64 length, Pattern pattern,
                                 bool magnitudes, u64* tally) {
  Compensated<double> own;
  for (u64 i = thread_index(); i < length; i += thread_count()) {
    const T x = a ? a[i] : generated<T>(pattern, 2 * i),
            y = a ? b[i] : generated<T>(pattern, 2 * i + 1);
    const double product = __dmul_rn(widen(x), widen(y));
    own.add(magnitudes ? fabs(product) : product);
  }
  const double sum = isfinite(own.error) ? own.sum + own.error : own.sum;
  for (u32 part = 0; part < 3; ++part) add_exactly(tally, sum, part);
}

}  // namespace

void generate(const Queue& queue, const Operands& operands, Pattern pattern) {
  with_type(operands.dtype, [&](auto item) {
    using T = decltype(item);
    generate_kernel<<<loop_blocks(operands.length), kLoopThreads, 0, queue.stream()>>>(
        reinterpret_cast<T*>(operands.a), reinterpret_cast<T*>(operands.b), operands.length,
        pattern);
  });
  queue.check_launch("the data kernel");
}

void reference_dot(const Queue& queue, const Operands& operands, const Pattern* generated,
                   bool magnitudes) {
  with_type(operands.dtype, [&](auto item) {
    using T = decltype(item);
    reference_kernel<<<loop_blocks(operands.length), kLoopThreads, 0, queue.stream()>>>(
        generated ? nullptr : reinterpret_cast<const T*>(operands.a),
        reinterpret_cast<const T*>(operands.b), operands.length, generated ? *generated : Pattern{},
        magnitudes, queue.tally());
  });
  queue.check_launch("the reference dot kernel");
}

}  // namespace gpumicro::kernels
