#pragma once

#include <functional>
#include <vector>

#include "pattern/words.hpp"

namespace gpumicro {

// Runs a job on threads of its own, each pinned to one CPU. The caller's affinity is never changed,
// and no thread outlives a call, so a team still works after fork.
class Team {
 public:
  using Job = std::function<void(u64 begin, u64 end)>;

  explicit Team(std::vector<int> cpus) : cpus_(std::move(cpus)) {}

  // How many threads share `bytes` of work.
  u64 threads_for(u64 bytes) const;

  // Splits [0, items) into equal runs that start on multiples of `granule`, and starts all threads
  // together. Returns the seconds from the first start to the last finish.
  double run(u64 threads, u64 items, u64 granule, const Job& job) const;

 private:
  std::vector<int> cpus_;
};

}  // namespace gpumicro
