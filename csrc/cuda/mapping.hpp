// What lets a GPU reach memory that is not its own.
#pragma once

#include "cuda/handle.hpp"

namespace gpumicro {

// Access from one device to a peer's memory. It is put back as it was found.
class PeerAccess {
 public:
  PeerAccess(int device, int peer);
  ~PeerAccess() { close(); }
  PeerAccess(const PeerAccess&) = delete;
  PeerAccess& operator=(const PeerAccess&) = delete;

  void close();

 private:
  int device_, peer_;
  bool ours_;
};

// Page-locked host memory, which has the same address on the host and on every GPU.
class PinnedBuffer {
 public:
  PinnedBuffer() = default;
  // Locks memory that is already placed, which in huge pages is five times as quick as
  // cudaHostAlloc. Fails with cudaErrorNotSupported where the GPU would see another address.
  PinnedBuffer(int device, Span placed);
  PinnedBuffer(int device, u64 size);

  Span span() const { return span_; }

 private:
  Handle<void*, cudaHostUnregister> locked_;
  PinnedMemory allocated_;
  Span span_{};
};

}  // namespace gpumicro
