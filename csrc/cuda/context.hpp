#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cuda/handle.hpp"
#include "cuda/queue.hpp"
#include "kernels/launchers.hpp"

namespace gpumicro {

// All that gpumicro keeps on one device. Not thread-safe: Python runs one call at a time.
class Context {
 public:
  static std::shared_ptr<Context> of(int device);
  static void release_all();

  explicit Context(int device);

  // On the caller's stream, which is checked against the device, or else on the context's own.
  Queue queue(std::optional<std::uintptr_t> stream) const;

  void zero_tally(const Queue& queue) const;
  // Waits for the queue, and sums the first `words` of each row.
  std::vector<u64> read_tally(const Queue& queue, u64 words) const;

  // Twice the size of L2. Allocated on first use, so ask for it before the gate closes.
  Span flush_buffer();

  int device() const { return device_; }
  int architecture() const { return architecture_; }
  cudaEvent_t start() const { return start_.get(); }
  cudaEvent_t stop() const { return stop_.get(); }
  kernels::GateFlags* gate() const { return static_cast<kernels::GateFlags*>(gate_.get()); }

 private:
  bool survived() const;

  int device_;
  int architecture_ = 0;
  u64 cuda_context_ = 0;
  Stream stream_;
  Event start_, stop_;
  PinnedMemory gate_, tally_copy_;
  DeviceBuffer tally_, flush_buffer_;
};

}  // namespace gpumicro
