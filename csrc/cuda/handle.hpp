#pragma once

#include <utility>

#include "cuda/driver.hpp"
#include "cuda/error.hpp"
#include "pattern/words.hpp"

namespace gpumicro {

// Gives something back on its device. Nothing can be done about a failure: it means that the
// context is dead, and has taken the resource with it.
template <class Call>
void undo(int device, Call call) noexcept {
  for (int attempt = 0; attempt < 2; ++attempt) {  // a failure to select the device may pass
    try {
      const driver::CurrentDevice current(device);
      if (call() != cudaSuccess) cudaGetLastError();
      return;
    } catch (const CudaFailure&) {
    }
  }
}

// Owns one CUDA resource, and remembers the device to destroy it on.
template <class T, cudaError_t (*Destroy)(T)>
class Handle {
 public:
  Handle() = default;

  template <class Create>
  Handle(int device, const char* call, Create create) : device_(device) {
    const driver::CurrentDevice current(device);
    T made{};
    check(create(&made), call, device);
    value_ = made;
  }

  Handle(Handle&& other) noexcept { *this = std::move(other); }
  Handle& operator=(Handle&& other) noexcept {
    std::swap(device_, other.device_);
    std::swap(value_, other.value_);
    return *this;
  }

  ~Handle() {
    if (value_) undo(device_, [this] { return Destroy(value_); });
  }

  T get() const { return value_; }

 private:
  int device_ = -1;
  T value_{};
};

using Stream = Handle<cudaStream_t, cudaStreamDestroy>;
using Event = Handle<cudaEvent_t, cudaEventDestroy>;
using PinnedMemory = Handle<void*, cudaFreeHost>;

inline PinnedMemory allocate_pinned(int device, u64 size) {
  return {device, "cudaHostAlloc", [size](void** out) {
            return cudaHostAlloc(out, size, cudaHostAllocPortable | cudaHostAllocMapped);
          }};
}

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
