#include "timing/sample.hpp"

namespace gpumicro {
namespace {

// Queuing takes microseconds. The limit is only met where launches block, as under a profiler.
constexpr u64 kGateTimeoutNs = 100'000'000;

// Opens the gate and drains the stream on every way out. Made before the gate kernel is queued.
class Gate {
 public:
  Gate(const Queue& queue, kernels::GateFlags* flags) : queue_(queue), flags_(flags) {
    flags_->open = flags_->timed_out = 0;
  }
  ~Gate() {
    open();
    cudaStreamSynchronize(queue_.stream());
    cudaGetLastError();
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;

  void close() const { kernels::gate(queue_, flags_, kGateTimeoutNs); }
  void open() const { flags_->open = 1; }
  bool timed_out() const { return flags_->timed_out; }

 private:
  const Queue& queue_;
  kernels::GateFlags* flags_;
};

}  // namespace

Sample sample(const Work& work, bool gated) {
  const Context& context = *work.context;
  const Queue queue = context.queue(work.stream);
  if (work.words) context.zero_tally(queue);

  const Gate gate(queue, context.gate());
  if (gated) gate.close();
  if (work.before) work.before(queue);
  queue.check(cudaEventRecord(context.start(), queue.stream()), "cudaEventRecord");
  work.timed(queue);
  queue.check(cudaEventRecord(context.stop(), queue.stream()), "cudaEventRecord");
  if (work.after) work.after(queue);
  gate.open();
  queue.wait();

  float milliseconds = 0;
  queue.check(cudaEventElapsedTime(&milliseconds, context.start(), context.stop()),
              "cudaEventElapsedTime");
  Sample result{milliseconds * 1e-3, gate.timed_out(), {}};
  if (work.words) result.words = context.read_tally(queue, work.words);
  return result;
}

}  // namespace gpumicro
