#include "host/team.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <system_error>
#include <thread>

namespace gpumicro {
namespace {

using Clock = std::chrono::steady_clock;

// Less than this takes about as long as the threads take to start together.
constexpr u64 kLeastBytesPerThread = 256 << 10;

// Failure leaves the thread free to move among the process's CPUs, which only adds noise.
void pin_to(int cpu) {
  cpu_set_t* set = CPU_ALLOC(cpu + 1);
  if (!set) return;
  const std::size_t size = CPU_ALLOC_SIZE(cpu + 1);
  CPU_ZERO_S(size, set);
  CPU_SET_S(cpu, size, set);
  sched_setaffinity(0, size, set);
  CPU_FREE(set);
}

}  // namespace

u64 Team::threads_for(u64 bytes) const {
  return std::clamp<u64>(bytes / kLeastBytesPerThread, 1, cpus_.size());
}

double Team::run(u64 threads, u64 items, u64 granule, const Job& job) const {
  const u64 share = ceil_div(ceil_div(items, threads), granule) * granule;
  std::vector<Clock::time_point> starts(threads), stops(threads);
  std::atomic<u64> ready{0};
  std::atomic<bool> cancelled{false};

  const auto member = [&](u64 rank) {
    pin_to(cpus_[rank]);
    ++ready;
    while (ready < threads) {
      if (cancelled) return;
      std::this_thread::yield();
    }
    starts[rank] = Clock::now();
    job(smaller(rank * share, items), smaller((rank + 1) * share, items));
    stops[rank] = Clock::now();
  };

  std::vector<std::thread> members;
  members.reserve(threads);
  try {
    for (u64 rank = 0; rank < threads; ++rank) members.emplace_back(member, rank);
  } catch (const std::system_error& error) {
    cancelled = true;
    for (std::thread& thread : members) thread.join();
    throw std::system_error(error.code(), "starting a thread");
  }
  for (std::thread& thread : members) thread.join();
  const auto elapsed = *std::max_element(stops.begin(), stops.end()) -
                       *std::min_element(starts.begin(), starts.end());
  return std::chrono::duration<double>(elapsed).count();
}

}  // namespace gpumicro
