// One timed sample of work on a GPU.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "cuda/context.hpp"

namespace gpumicro {

struct Sample {
  double seconds = 0;
  bool gate_timed_out = false;  // if so, `seconds` may include launch cost
  std::vector<u64> words;       // what the work computed: a checksum, or an exact sum
};

struct Work {
  using Step = std::function<void(const Queue&)>;

  std::shared_ptr<Context> context;
  std::optional<std::uintptr_t> stream;
  Step before;  // untimed, directly ahead of `timed`: puts L2 in the wanted state
  Step timed;
  Step after;     // untimed
  int words = 0;  // of the tally that `timed` fills
};

// With `gated`, the GPU is held until the work and both events are queued, so that the time has no
// launch cost in it. Run each piece of work once without: loading a kernel waits for the gate.
Sample sample(const Work& work, bool gated);

}  // namespace gpumicro
