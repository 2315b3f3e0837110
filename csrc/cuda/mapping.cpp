#include "cuda/mapping.hpp"

#include "cuda/device.hpp"

namespace gpumicro {

PeerAccess::PeerAccess(int device, int peer) : device_(device), peer_(peer) {
  const driver::CurrentDevice current(device);
  const cudaError_t code = cudaDeviceEnablePeerAccess(peer, 0);
  ours_ = code != cudaErrorPeerAccessAlreadyEnabled;
  if (ours_)
    check(code, "cudaDeviceEnablePeerAccess", device);
  else
    cudaGetLastError();
}

void PeerAccess::close() {
  if (std::exchange(ours_, false))
    undo(device_, [this] { return cudaDeviceDisablePeerAccess(peer_); });
}

PinnedBuffer::PinnedBuffer(int device, Span placed)
    : locked_(device, "cudaHostRegister",
              [=](void** out) {
                if (!device_attribute(cudaDevAttrCanUseHostPointerForRegisteredMem, device))
                  return cudaErrorNotSupported;
                *out = placed.bytes();
                return cudaHostRegister(*out, placed.size,
                                        cudaHostRegisterPortable | cudaHostRegisterMapped);
              }),
      span_(placed) {}

PinnedBuffer::PinnedBuffer(int device, u64 size)
    : allocated_(allocate_pinned(device, size)),
      span_{reinterpret_cast<std::uintptr_t>(allocated_.get()), size} {}

}  // namespace gpumicro
