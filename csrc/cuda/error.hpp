#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>

namespace gpumicro {

// A CUDA call failed. Python finds the words; a caller's mistake is a std::invalid_argument.
struct CudaFailure : std::runtime_error {
  CudaFailure(cudaError_t code, const char* call, int device)
      : std::runtime_error(call), code(code), device(device) {}

  cudaError_t code;
  int device;  // -1 where no one device is meant
};

inline void check(cudaError_t code, const char* call, int device = -1) {
  if (code == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report this error as its own
  throw CudaFailure(code, call, device);
}

}  // namespace gpumicro
