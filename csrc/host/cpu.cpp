#include "host/cpu.hpp"

#include <atomic>
#include <chrono>
#include <cstring>
#include <mutex>

#include "host/loops.hpp"

namespace gpumicro {
namespace {

// How many accesses ahead a scattered read prefetches: about the misses that a core can have open.
constexpr u64 kLookAhead = 16;
constexpr u64 kStreamedBytes = 512
                               << 20;  // the least default size, and more than a cache would keep
constexpr u64 kPrefetchBytes = 512;  // of each access; the hardware follows a longer one by itself

u64 read_slots(const Walk& walk, u64 begin, u64 end) {
  const u8* data = walk.span.bytes();
  const u64 size = walk.span.size;
  u64 offsets[kLookAhead], sum = 0;
  for (u64 access = begin; access < end + kLookAhead; ++access) {
    u64& offset = offsets[access % kLookAhead];
    if (access >= begin + kLookAhead)
      sum += loops::checksum(data, offset, smaller(offset + walk.width, size));
    if (access < end) {
      offset = smaller(walk.slot(access) * walk.stride, size);
      const u64 stop = smaller(offset + smaller(walk.width, kPrefetchBytes), size);
      for (u64 line = offset; line < stop; line += 64) __builtin_prefetch(data + line);
    }
  }
  return sum;
}

}  // namespace

// Whether fill and clear go past the caches. That is three times as fast for a large buffer, and
// leaves nothing to evict before a cold write or copy.
bool Cpu::is_streamed(Span span) const {
  return (for_gpu_ || span.size >= kStreamedBytes) && span.address % 64 == 0;
}

// Every job splits a buffer alike, so each thread keeps to the pages that it touched first.
double Cpu::over_bytes(Span span, const Team::Job& job) const {
  return team_.run(threads_for(span.size), span.size, 4096, job);
}

double Cpu::over_slots(const Walk& walk, const Team::Job& job) const {
  return team_.run(threads_for(walk.span.size), walk.slots, 1, job);
}

void Cpu::evict(Span span) const {
  over_bytes(span, [&](u64 begin, u64 end) { loops::evict(span.bytes(), begin, end); });
}

void Cpu::fill(Span span, u64 seed) const { write(span, seed, is_streamed(span)); }

void Cpu::clear(Span span) const {
  over_bytes(span, [&](u64 begin, u64 end) {
    if (is_streamed(span)) return loops::stream_clear(span.bytes(), begin, end);
    std::memset(span.bytes() + begin, kSentinel, end - begin);
  });
}

bool Cpu::matches(const Region& region) const {
  std::atomic<bool> good{true};
  over_bytes(region.span, [&](u64 begin, u64 end) {
    if (!loops::matches(region, begin, end)) good = false;
  });
  return good;
}

Census Cpu::census(const Region& region) const {
  Census total{};
  std::mutex merging;
  const u64 first = region.first_word();
  team_.run(threads_for(region.span.size), region.end_word() - first, 1, [&](u64 begin, u64 end) {
    Census own{};
    region.count(first + begin, first + end, own);
    const std::lock_guard lock(merging);
    for (u32 kind = kGood + 1; kind < kKinds; ++kind) {
      total.bytes[kind] += own.bytes[kind];
      total.not_first[kind] = larger(total.not_first[kind], own.not_first[kind]);
    }
    total.runs += own.runs;
  });
  return total;
}

u64 Cpu::find_change(const Region& region, u64 from, u64 kind) const {
  std::atomic<u64> first{region.end_word()};
  const u64 words = region.end_word() - from;
  team_.run(threads_for(8 * words), words, 1, [&](u64 begin, u64 end) {
    for (u64 word = from + begin; word < from + end; ++word) {
      u64 known = first.load(std::memory_order_relaxed);
      if (known < word) return;
      if (region.inspect(word).kind == kind) continue;
      while (word < known && !first.compare_exchange_weak(known, word)) continue;
    }
  });
  return first;
}

void Cpu::fill_table(const Walk& walk) const {
  over_slots(walk, [&](u64 begin, u64 end) {
    for (u64 i = begin; i < end; ++i) walk.table[i] = walk.shuffle(u32(i));
  });
}

u64 Cpu::expected_checksum(const Walk& walk, u64 seed) const {
  std::atomic<u64> total{0};
  over_slots(walk, [&, pattern = Pattern::of(seed)](u64 begin, u64 end) {
    u64 sum = 0;
    for (u64 slot = begin; slot < end; ++slot) sum += walk.expected_checksum(pattern, slot);
    total += sum;
  });
  return total;
}

HostSample Cpu::read(const Walk& walk, u32 passes, bool cold) const {
  if (cold) evict(walk.span);
  const bool coalesced = walk.order == Order::coalesced;
  std::atomic<u64> total{0};
  const auto job = [&](u64 begin, u64 end) {
    u64 sum = 0;
    for (u32 pass = 0; pass < passes; ++pass) {
      sum +=
          coalesced ? loops::checksum(walk.span.bytes(), begin, end) : read_slots(walk, begin, end);
      asm volatile("" : : : "memory");  // each pass must read again
    }
    total += sum;
  };
  const double seconds = coalesced ? over_bytes(walk.span, job) : over_slots(walk, job);
  return {seconds, total};
}

HostSample Cpu::write(Span span, u64 seed, bool cold) const {
  if (cold && !is_streamed(span)) evict(span);
  const auto loop = cold ? loops::stream_fill : loops::fill;
  const Pattern pattern = Pattern::of(seed);
  return {over_bytes(span, [&](u64 begin, u64 end) { loop(span.bytes(), pattern, begin, end); }),
          0};
}

HostSample Cpu::copy(Span destination, Span source, bool cold) const {
  if (cold && !is_streamed(source)) {
    evict(source);
    evict(destination);
  }
  const auto job = [&](u64 begin, u64 end) {
    if (cold) return loops::stream_copy(destination.bytes(), source.bytes(), begin, end);
    std::memcpy(destination.bytes() + begin, source.bytes() + begin, end - begin);
  };
  return {over_bytes(source, job), 0};
}

void Cpu::link(Span span) const {
  // Threads on the chasing thread's NUMA node touch each page first, which puts it there.
  near_.run(near_.threads_for(span.size), span.size, 4096, [&](u64 begin, u64 end) {
    for (u64 at = begin; at < end; at += 4096) span.bytes()[at] = 0;
  });
  const Chain chain(span);
  team_.run(threads_for(span.size), chain.nodes, 1, [&](u64 begin, u64 end) {
    for (u64 step = begin; step < end; ++step) *chain.node(step) = chain.link(step);
  });
  evict(span);  // out of the other cores' caches
}

// The first call takes a lap, which checks each pointer and leaves the caches as an endless chase
// would. Later calls go on from where the last one stopped.
Chase Cpu::chase(Span span, u64 start, u32 steps) const {
  const Chain chain(span);
  Chase result{};
  team_.run(1, 1, 1, [&](u64, u64) {
    if (start == 0) {
      for (u64 step = 0; step < chain.nodes; ++step) {
        __builtin_prefetch(chain.node(step + kLookAhead));
        result.bad_links += *chain.node(step) != chain.link(step);
      }
      if (result.bad_links) return;
    }
    const double rate = loops::cycles_per_second();
    const volatile u64* at = chain.node(start);
    const auto began = std::chrono::steady_clock::now();
    for (u32 step = 0; step < steps; ++step) at = reinterpret_cast<const volatile u64*>(*at);
    result.nanoseconds = std::chrono::nanoseconds(std::chrono::steady_clock::now() - began).count();
    result.cycles = u64(result.nanoseconds * 1e-9 * rate);
    result.arrived = at == chain.node(start + steps);
  });
  return result;
}

}  // namespace gpumicro
