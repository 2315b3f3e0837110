#include "cuda/context.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "cuda/device.hpp"

namespace gpumicro {
namespace {

// Never destroyed: at exit, or in a forked child, CUDA can no longer be called.
auto& contexts = *new std::map<int, std::shared_ptr<Context>>;
// Contexts whose device the caller reset. Their handles dangle, so they are never destroyed either.
auto& abandoned = *new std::vector<std::shared_ptr<Context>>;

constexpr u64 kTallyBytes = kTallyRows * kTallyWords * sizeof(u64);

PinnedMemory make_pinned(int device, u64 size) {
  return {device, "cudaHostAlloc",
          [size](void** out) { return cudaHostAlloc(out, size, cudaHostAllocMapped); }};
}

Event make_event(int device) {
  return {device, "cudaEventCreate", [](cudaEvent_t* out) { return cudaEventCreate(out); }};
}

}  // namespace

std::shared_ptr<Context> Context::of(int device) {
  std::shared_ptr<Context>& context = contexts[device];
  if (context && !context->survived()) abandoned.push_back(std::move(context));
  if (!context) context = std::make_shared<Context>(device);
  return context;
}

void Context::release_all() {
  for (auto& [device, context] : contexts) {
    if (context && !context->survived()) abandoned.push_back(std::move(context));
  }
  contexts.clear();
}

Context::Context(int device)
    : device_(device),
      stream_(
          device, "cudaStreamCreate",
          [](cudaStream_t* out) { return cudaStreamCreateWithFlags(out, cudaStreamNonBlocking); }),
      start_(make_event(device)),
      stop_(make_event(device)),
      gate_(make_pinned(device, sizeof(kernels::GateFlags))),
      tally_copy_(make_pinned(device, kTallyBytes)),
      tally_(device, kTallyBytes) {
  const Queue own = queue({});
  architecture_ = kernels::architecture(own);
  cuda_context_ = driver::current_context_id();
}

bool Context::survived() const {
  try {
    const driver::CurrentDevice current(device_);
    return driver::current_context_id() == cuda_context_;
  } catch (const CudaFailure&) {
    return false;
  }
}

Queue Context::queue(std::optional<std::uintptr_t> stream) const {
  return {device_, stream ? reinterpret_cast<cudaStream_t>(*stream) : stream_.get(),
          stream.has_value(), reinterpret_cast<u64*>(tally_.span().address)};
}

void Context::zero_tally(const Queue& queue) const {
  queue.check(cudaMemsetAsync(queue.tally(), 0, tally_.span().size, queue.stream()),
              "cudaMemsetAsync");
}

std::vector<u64> Context::read_tally(const Queue& queue, u64 words) const {
  u64* rows = static_cast<u64*>(tally_copy_.get());
  const u64 count = kTallyRows * words, width = words * sizeof(u64);
  std::fill_n(rows, count, 0);  // so that a lost copy cannot show the last result again
  queue.check(cudaMemcpy2DAsync(rows, width, queue.tally(), kTallyWords * sizeof(u64), width,
                                kTallyRows, cudaMemcpyDeviceToHost, queue.stream()),
              "cudaMemcpy2DAsync");
  queue.wait();
  std::vector<u64> total(words);
  for (u64 i = 0; i < count; ++i) total[i % words] += rows[i];
  return total;
}

Span Context::flush_buffer() {
  if (flush_buffer_.span().size == 0) {
    const u64 l2_bytes = device_attribute(cudaDevAttrL2CacheSize, device_);
    flush_buffer_ = DeviceBuffer(device_, 2 * larger(l2_bytes, 1 << 20));
  }
  return flush_buffer_.span();
}

}  // namespace gpumicro
