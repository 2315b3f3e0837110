// The orders in which reads and pointer chases visit a buffer.
#pragma once

#include "pattern/words.hpp"

namespace gpumicro {

// A fixed pseudo-random permutation of [0, count), computed without a table. count <= 2^32.
class Shuffle {
 public:
  explicit Shuffle(u64 count) : last_(u32(count - 1)) {
    u32 bits = 1;
    while ((1ull << bits) < count) ++bits;
    mask_ = u32((1ull << bits) - 1);
    half_ = (bits + 1) / 2;
  }

  GPUMICRO_ANYWHERE u32 operator()(u32 x) const {
    // Each round permutes [0, mask]; repeating until the value is in range permutes [0, last].
    do {
      x = round(round(round(x + 0x7F4A7C15u, 0x9E3779B1u), 0x85EBCA6Bu), 0xC2B2AE35u);
    } while (x > last_);
    return x;
  }

 private:
  GPUMICRO_ANYWHERE u32 round(u32 x, u32 odd) const {
    x = (x * odd) & mask_;
    return x ^ (x >> half_);
  }

  u32 last_, mask_, half_;
};

enum class Order {
  coalesced,  // every byte, in order
  strided,    // slot after slot
  random,     // slots shuffled by arithmetic
  gather,     // slots listed in a table in memory
};

// A read visits each `stride`-byte slot once and takes its first `width` bytes.
// The end of the buffer may cut the last slot short.
struct Walk {
  Walk(Order order, Span span, u64 width, u64 stride, std::uintptr_t table)
      : order(order),
        span(span),
        width(width),
        stride(stride),
        slots(ceil_div(span.size, stride)),
        table(reinterpret_cast<u32*>(table)),
        shuffle(order == Order::random || order == Order::gather ? slots : 1) {}

  GPUMICRO_ANYWHERE u64 slot(u64 access) const {
    if (order == Order::random) return shuffle(u32(access));
    return order == Order::gather ? table[access] : access;
  }

  // Counted by slot, not by access, so that a visit missed or made twice shows as a mismatch.
  GPUMICRO_ANYWHERE u64 expected_checksum(Pattern pattern, u64 slot) const {
    return expected_checksum_of(pattern, slot * stride, smaller(slot * stride + width, span.size));
  }

  Order order;
  Span span;
  u64 width, stride, slots;
  u32* table;
  Shuffle shuffle;
};

// A ring of pointers, one in each 128-byte line of the span, in shuffled order.
struct Chain {
  static constexpr u64 kLineBytes = 128;

  explicit Chain(Span span) : span(span), nodes(span.size / kLineBytes), shuffle(nodes) {}

  GPUMICRO_ANYWHERE u64* node(u64 step) const {
    const u32 place = u32(step < nodes ? step : step % nodes);
    return reinterpret_cast<u64*>(span.address + shuffle(place) * kLineBytes);
  }
  GPUMICRO_ANYWHERE u64 link(u64 step) const { return reinterpret_cast<u64>(node(step + 1)); }

  Span span;
  u64 nodes;
  Shuffle shuffle;
};

struct Chase {
  u64 nanoseconds, cycles;
  u64 bad_links;  // wrong pointers, found before the chase; across a link, wrong words
  u64 arrived;    // 1 if the chase ended on the node that the shuffle predicts
};

}  // namespace gpumicro
