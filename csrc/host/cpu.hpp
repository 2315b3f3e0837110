// What the CPUs can do to host memory. It mirrors Gpu, so that Python plans both alike.
#pragma once

#include "host/buffer.hpp"
#include "host/team.hpp"
#include "pattern/damage.hpp"
#include "pattern/walk.hpp"

namespace gpumicro {

struct HostSample {
  double seconds;
  u64 checksum;
};

class Cpu {
 public:
  // `near` are those of `cpus` that share a NUMA node with the first. Memory `for_gpu` is always
  // filled and cleared past the caches: dirty lines halved a 64 MiB copy from an H100.
  Cpu(std::vector<int> cpus, std::vector<int> near, std::optional<int> node, bool for_gpu)
      : team_(std::move(cpus)), near_(std::move(near)), node_(node), for_gpu_(for_gpu) {}

  u64 threads_for(u64 bytes) const { return team_.threads_for(bytes); }
  HostBuffer allocate(u64 size) const { return {size, node_}; }

  void fill(Span span, u64 seed) const;
  void clear(Span span) const;
  bool matches(const Region& region) const;
  Census census(const Region& region) const;
  u64 find_change(const Region& region, u64 from, u64 kind) const;
  Inspection inspect(const Region& region, u64 word) const { return region.inspect(word); }

  void fill_table(const Walk& walk) const;
  u64 expected_checksum(const Walk& walk, u64 seed) const;

  // With `cold`, the buffers are first dropped from the caches, and stores go past them.
  HostSample read(const Walk& walk, u32 passes, bool cold) const;
  HostSample write(Span span, u64 seed, bool cold) const;
  HostSample copy(Span destination, Span source, bool cold) const;

  void link(Span span) const;
  Chase chase(Span span, u64 start, u32 steps) const;

 private:
  bool is_streamed(Span span) const;
  double over_bytes(Span span, const Team::Job& job) const;
  double over_slots(const Walk& walk, const Team::Job& job) const;
  void evict(Span span) const;

  Team team_, near_;
  std::optional<int> node_;
  bool for_gpu_;
};

}  // namespace gpumicro
