#pragma once

#include <utility>

#include "cuda/driver.hpp"
#include "cuda/error.hpp"
#include "pattern/words.hpp"

namespace gpumicro {

// Owns one CUDA resource, and remembers the device to destroy it on.
template <class T, cudaError_t (*Destroy)(T)>
class Handle {
 public:
  Handle() = default;

  template <class Create>
  Handle(int device, const char* call, Create create) : device_(device) {
    const driver::CurrentDevice current(device);
    check(create(&value_), call, device);
  }

  Handle(Handle&& other) noexcept { *this = std::move(other); }
  Handle& operator=(Handle&& other) noexcept {
    std::swap(device_, other.device_);
    std::swap(value_, other.value_);
    return *this;
  }

  ~Handle() {
    if (!value_) return;
    try {
      const driver::CurrentDevice current(device_);
      check(Destroy(value_), "destroying a handle", device_);
    } catch (const CudaFailure&) {
      // The context is dead, and has taken the resource with it.
    }
  }

  T get() const { return value_; }

 private:
  int device_ = -1;
  T value_{};
};

using Stream = Handle<cudaStream_t, cudaStreamDestroy>;
using Event = Handle<cudaEvent_t, cudaEventDestroy>;
using PinnedMemory = Handle<void*, cudaFreeHost>;

class DeviceBuffer {
 public:
  DeviceBuffer() = default;
  DeviceBuffer(int device, u64 size)
      : memory_(device, "cudaMalloc", [size](void** out) { return cudaMalloc(out, size); }),
        size_(size) {}

  Span span() const { return {reinterpret_cast<std::uintptr_t>(memory_.get()), size_}; }

 private:
  Handle<void*, cudaFree> memory_;
  u64 size_ = 0;
};

}  // namespace gpumicro
