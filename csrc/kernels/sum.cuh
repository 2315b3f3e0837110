// Number types and careful summation, for the dot product and its reference.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/device.cuh"

namespace gpumicro::kernels {

__device__ inline float widen(__nv_bfloat16 x) { return __bfloat162float(x); }
__device__ inline float widen(__half x) { return __half2float(x); }
__device__ inline float widen(float x) { return x; }
__device__ inline double widen(double x) { return x; }

// Calls `launch` with a value of the element type.
template <class Launch>
void with_type(Dtype dtype, Launch launch) {
  switch (dtype) {
    case Dtype::bfloat16:
      return launch(__nv_bfloat16{});
    case Dtype::float16:
      return launch(__half{});
    case Dtype::float32:
      return launch(float{});
    case Dtype::float64:
      return launch(double{});
  }
}

// A running sum that keeps what each addition rounds away (Knuth's two-sum).
// Terms must come from __fmul_rn or __dmul_rn, which the compiler never fuses into the addition.
template <class T>
struct Compensated {
  T sum = 0, error = 0;

  __device__ void add(T term) {
    const T next = sum + term, taken = next - sum;
    error += (sum - (next - taken)) + (term - taken);
    sum = next;
  }
};

// Adds third `part` (0 to 2) of a double to the tally's fixed-point sum. Integer addition is exact,
// so the total does not depend on the order in which blocks arrive.
__device__ inline void add_exactly(u64* tally, double value, u32 part) {
  const u64 bits = __double_as_longlong(value), fraction = bits & ((1ull << 52) - 1);
  const u32 exponent = (bits >> 52) & 0x7FF;
  const bool negative = bits >> 63;
  if (exponent == 0x7FF) {
    if (part == 0) atomicAdd(own_row(tally) + kSumWords + (fraction ? 2 : negative), 1);
    return;
  }
  const u32 position = max(exponent, 1u), shift = position % 32;
  const u64 mantissa = exponent ? fraction | (1ull << 52) : fraction;
  const u64 piece =
      u32(part == 0 ? mantissa << shift : (mantissa >> (32 - shift)) >> (32 * (part - 1)));
  atomicAdd(own_row(tally) + position / 32 + part, negative ? 0 - piece : piece);
}

static_assert(0x7FE / 32 + 2 < kSumWords && kSumWords + 3 <= kTallyWords);

}  // namespace gpumicro::kernels
