// The launchers of csrc/kernels/launchers.hpp, as CPU loops. They give the real kernels' results,
// and say nothing about the real kernels.
#include <cmath>
#include <cstring>

#include "host/loops.hpp"
#include "kernels/launchers.hpp"
#include "world.hpp"

// A kernel's first launch on a device waits for that device, as CUDA's lazy loading does.
void sim::launch(const gpumicro::Queue& queue, const char* name, Step step, bool whole_gpu) {
  call(name, [&] {
    const cudaStream_t stream = queue.stream();
    if (!world.streams.count(stream) || stream->device != current)
      return cudaErrorInvalidResourceHandle;
    if (world.devices[current].loaded.insert(name).second) drain_device(current);
    if (whole_gpu) step.excludes = "SMs of " + std::to_string(current);
    return stream->steps.push_back(std::move(step)), cudaSuccess;
  });
  queue.check_launch(name);
}

namespace gpumicro::kernels {
namespace {

using sim::Access, sim::launch, sim::Step, sim::world;

constexpr u64 kOwnNs = 300, kPeerNs = 800, kHostNs = 1200;

// A kernel that is given `span` as its GPU sees it.
template <class Body>
void reading(const Queue& queue, const char* name, Span span, u64 bytes, Body body,
             const char* engine = "sm") {
  const Access by{queue.device(), engine};
  Step step;
  step.bytes = double(bytes);
  by.charge(step, sim::owner_of(span.bytes()), by.worker);
  step.effect = [=, tally = queue.tally()] {
    std::vector<u8> scratch;
    body(by.read(span, scratch), tally);
  };
  launch(queue, name, step);
}

template <class Body>
void inspecting(const Queue& queue, const char* name, Region region, Body body) {
  reading(queue, name, region.span, region.span.size, [=](const u8* data, u64* tally) {
    Region seen = region;
    seen.span.address = reinterpret_cast<std::uintptr_t>(data);
    body(seen, tally);
  });
}

void arrive(u64* tally, u64 bad, u64 nanoseconds) {
  *reinterpret_cast<Chase*>(tally) =
      bad ? Chase{0, 0, bad, 0} : Chase{nanoseconds, 2 * nanoseconds, 0, 1};
}

// Values that every type holds exactly: -2, -1, 0, 1 or 2.
int generated(Pattern pattern, u64 word) { return int(pattern.word(word) % 5) - 2; }

u64 item_bytes(Dtype dtype) {
  return dtype == Dtype::float64 ? 8 : dtype == Dtype::float32 ? 4 : 2;
}

// The fields of a float: 1 sign bit, then `exponent` bits, then the fraction.
struct Format {
  explicit Format(Dtype dtype)
      : bytes(item_bytes(dtype)),
        exponent(dtype == Dtype::float64   ? 11
                 : dtype == Dtype::float16 ? 5
                                           : 8),
        fraction(8 * int(bytes) - 1 - exponent),
        bias((1 << (exponent - 1)) - 1) {
    // Decoding each element of a 16-bit type would be most of the time of a simulated survey.
    if (bytes != 2) return;
    static std::map<Dtype, std::vector<double>> tables;
    const std::lock_guard lock(world.mutex);
    std::vector<double>& values = tables[dtype];
    while (values.size() < 1 << 16) values.push_back(decode(values.size()));
    table = values.data();
  }

  double load(std::uintptr_t base, u64 i) const {
    if (table) return table[reinterpret_cast<const std::uint16_t*>(base)[i]];
    u64 bits = 0;
    std::memcpy(&bits, reinterpret_cast<u8*>(base) + i * bytes, bytes);
    return decode(bits);
  }

  double decode(u64 bits) const {
    const int power = int(bits >> fraction) & ((1 << exponent) - 1);
    const u64 mantissa = (bits & ((1ull << fraction) - 1)) | (u64(power != 0) << fraction);
    const double size = std::ldexp(double(mantissa), std::max(power, 1) - bias - fraction);
    return bits >> (8 * bytes - 1) ? -size : size;
  }

  void store(std::uintptr_t base, u64 i, int value) const {
    const u64 size = value ? u64(bias + std::abs(value) - 1) << fraction : 0;
    const u64 bits = size | (u64(value < 0) << (8 * bytes - 1));
    std::memcpy(reinterpret_cast<u8*>(base) + i * bytes, &bits, bytes);
  }

  u64 bytes;
  int exponent, fraction, bias;
  const double* table = nullptr;  // the value of each pattern of 16 bits
};

void summing(const Queue& queue, const char* name, Operands operands, const Pattern* made,
             bool magnitudes) {
  const Format format(operands.dtype);
  const auto sum = [=, pattern = made ? *made : Pattern{}](const u8*, u64* tally) {
    double total = 0;
    for (u64 i = 0; i < operands.length; ++i) {
      const double product = made ? generated(pattern, 2 * i) * generated(pattern, 2 * i + 1)
                                  : format.load(operands.a, i) * format.load(operands.b, i);
      total += magnitudes ? std::fabs(product) : product;
    }
    for (int word = kSumWords - 1; word >= 0; --word) {
      const double units = std::trunc(std::ldexp(total, 1075 - 32 * word));
      tally[word] += u64(static_cast<long long>(units));
      total -= std::ldexp(units, 32 * word - 1075);
    }
  };
  const u64 bytes = operands.length * format.bytes;
  reading(queue, name, {operands.a, bytes}, 2 * bytes, sum);
}

}  // namespace

int architecture(const Queue& queue) {
  queue.check(sim::call("architecture", [] { return cudaSuccess; }), "loading the kernels");
  return world.devices[queue.device()].capability;
}

// Nothing can open the gate while a wait forces it to run, so a closed one has timed out.
void gate(const Queue& queue, GateFlags* flags, u64) {
  launch(queue, "gate", {[=] {
           if (!flags->open) flags->timed_out = 1, ++world.gate_time_outs;
         }});
}

void empty(const Queue& queue) { launch(queue, "empty", sim::lasting(sim::kLaunchSeconds)); }

void flush(const Queue& queue, Span buffer) {
  if (sim::owner_of(buffer.bytes()) != queue.device()) world.sticky = cudaErrorIllegalAddress;
  launch(queue, "flush", {});
}

void dirty(const Queue& queue, Span, double) {
  ++world.dirtyings;
  launch(queue, "dirty", {});
}

void unpin(const Queue& queue, Span) { launch(queue, "unpin", {}); }

void read(const Queue& queue, const Walk& walk, u32 passes, Shape) {
  const u64 size = walk.span.size, bytes = smaller(walk.slots * walk.width, size) * passes;
  reading(queue, "read", walk.span, walk.order == Order::coalesced ? size * passes : bytes,
          [=](const u8* data, u64* tally) {
            if (walk.order == Order::coalesced) {
              tally[0] += passes * loops::checksum(data, 0, size);
              return;
            }
            for (u64 access = 0; access < walk.slots; ++access) {
              const u64 at = walk.slot(access) * walk.stride;
              tally[0] += passes * loops::checksum(data, at, smaller(at + walk.width, size));
            }
          });
}

void expected_checksum(const Queue& queue, const Walk& walk, Pattern pattern) {
  launch(queue, "expected_checksum", {[=, tally = queue.tally()] {
           for (u64 slot = 0; slot < walk.slots; ++slot)
             tally[0] += walk.expected_checksum(pattern, slot);
         }});
}

void fill_table(const Queue& queue, const Walk& walk) {
  launch(queue, "fill_table", {[=] {
           for (u64 i = 0; i < walk.slots; ++i) walk.table[i] = walk.shuffle(u32(i));
         }});
}

// Each SM reads 125 bytes a clock, at 1 GHz.
void read_on_chip(const Queue& queue, Span span, bool, u32 passes, u32 sms) {
  const u64 cycles = ceil_div(span.size * passes, 125);
  Step step = sim::lasting(cycles * 1e-9);
  step.effect = [=, by = Access{queue.device(), "sm"}, tally = queue.tally()] {
    std::vector<u8> scratch;
    tally[0] += u64(sms) * u32(passes * loops::checksum(by.read(span, scratch), 0, span.size));
    tally[1] = tally[2] = cycles;
  };
  launch(queue, "read_on_chip", step);
}

void write(const Queue& queue, Span span, Pattern pattern, u32 passes, Shape) {
  const Access by{queue.device(), "sm"};
  Step step;
  step.bytes = double(span.size) * passes;
  by.charge(step, by.worker, sim::owner_of(span.bytes()));
  step.effect = [=] {
    std::vector<u8> data(span.size);
    loops::fill(data.data(), pattern, 0, span.size);
    by.write(span, data.data());
  };
  launch(queue, "write", step);
}

void write_share(const Queue& queue, Span span, Share share) {
  launch(queue, "write_share", {[=] {
           u64* words = reinterpret_cast<u64*>(span.address);
           for (u64 i = 0; i < span.size / 8; ++i) words[i] = share.word(i);
         }});
}

void copy_sm(const Queue& queue, Span destination, Span source, Shape shape) {
  launch(queue, "copy_sm", Access{queue.device(), "sm"}.copy(destination, source), !shape.blocks);
}

void copy_tma(const Queue& queue, Span destination, Span source, Shape shape) {
  launch(queue, "copy_tma", Access{queue.device(), "tma"}.copy(destination, source), !shape.blocks);
}

// It goes at 90% of the pace of the slower copy.
void copy_both(const Queue& queue, Copy first, Copy second, Shape) {
  const Access by{queue.device(), "sm"};
  Step one = by.copy(first.destination, first.source),
       other = by.copy(second.destination, second.source);
  one.bytes /= 0.9;
  one.uses.merge(other.uses);
  one.effect = [a = one.effect, b = other.effect] { a(), b(); };
  launch(queue, "copy_both", one);
}

void fill_fold_source(const Queue& queue, const Fold& fold, Pattern pattern) {
  launch(queue, "fill_fold_source", {[=] {
           u64* words = reinterpret_cast<u64*>(fold.source.address);
           for (u64 i = 0; i < fold.source.size / 8; ++i) words[i] = fold.source_word(pattern, i);
         }});
}

void fold(const Queue& queue, const Fold& fold, Shape) {
  const auto body = [=, by = Access{queue.device(), "sm"}](const u8* data, u64*) {
    std::vector<u8> out(fold.destination.size);
    for (u64 at = 0; at < fold.source.size; ++at) out[at % fold.period] ^= data[at];
    for (u64 at = fold.period; at < out.size(); ++at) out[at] = out[at - fold.period];
    by.write(fold.destination, out.data());
  };
  reading(queue, "fold", fold.source, fold.source.size + fold.destination.size, body);
}

void spread(const Queue& queue, Span destination, Span source, Pattern pattern, Shape) {
  const auto body = [=, by = Access{queue.device(), "sm"}](const u8* data, u64* tally) {
    tally[0] += loops::checksum(data, 0, source.size);
    std::vector<u8> out(destination.size);
    loops::fill(out.data(), pattern, 0, destination.size);
    by.write(destination, out.data());
  };
  reading(queue, "spread", source, source.size + destination.size, body);
}

u64 count_good_tiles(const Queue& queue, const Region& region) {
  inspecting(queue, "count_good_tiles", region, [](const Region& seen, u64* tally) {
    tally[0] += loops::matches(seen, 0, seen.span.size);
  });
  return 1;
}

void census(const Queue& queue, const Region& region) {
  inspecting(queue, "census", region, [](const Region& seen, u64* tally) {
    seen.count(seen.first_word(), seen.end_word(), *reinterpret_cast<Census*>(tally));
  });
}

void find_change(const Queue& queue, const Region& region, u64 from, u64 kind) {
  inspecting(queue, "find_change", region, [=](const Region& seen, u64* tally) {
    for (u64 word = from; word < seen.end_word() && !tally[0]; ++word) {
      if (seen.inspect(word).kind != kind) tally[0] = ~word;
    }
  });
}

void inspect(const Queue& queue, const Region& region, u64 word) {
  inspecting(queue, "inspect", region, [=](const Region& seen, u64* tally) {
    *reinterpret_cast<Inspection*>(tally) = seen.inspect(word);
  });
}

void sweep(const Queue& queue, const Sweep& sweep, Shape) {
  const Access by{queue.device(), "sm"};
  Step step;
  step.bytes = double(sweep.span.size) * (sweep.checks + sweep.writes);
  by.charge(step, by.worker, by.worker);
  step.effect = [=, tally = reinterpret_cast<SweepTally*>(queue.tally())] {
    std::vector<u8> scratch;
    const u8* seen = sweep.checks ? by.read(sweep.span, scratch) : sweep.span.bytes();
    std::vector<u64> written(sweep.span.size / 8);
    for (u64 i = 0; i < written.size(); ++i) {
      const u64 offset = sweep.origin + 8 * i, found = reinterpret_cast<const u64*>(seen)[i];
      const u64 word = sweep.pattern.word(offset / 8);
      written[i] = sweep.next.from(word);
      const u64 wrong_bits = found ^ sweep.expected.from(word);
      if (!sweep.checks || !wrong_bits) continue;
      ++tally->words[sweep.inspect(offset, found).kind];
      for (int bit = 0; bit < 64; ++bit) tally->by_bit[bit] += wrong_bits >> bit & 1;
      tally->not_first = larger(tally->not_first, ~offset);
      if (tally->claimed == kKeptReads) continue;
      tally->reads[tally->claimed++] = {offset, found};
      written[i] = reinterpret_cast<const u64*>(sweep.span.address)[i];
    }
    if (sweep.writes) by.write(sweep.span, reinterpret_cast<const u8*>(written.data()));
    tally->done_bytes += sweep.span.size;
  };
  launch(queue, "sweep", step);
}

void link(const Queue& queue, const Chain& chain) {
  launch(queue, "link", {[=] {
           for (u64 step = 0; step < chain.nodes; ++step) *chain.node(step) = chain.link(step);
         }});
}

void chase(const Queue& queue, const Chain& chain, u64 start, u32 steps) {
  reading(queue, "chase", chain.span, 0, [=](const u8*, u64* tally) {
    u64 bad = 0;
    for (u64 step = start; step < start + steps; ++step)
      bad += *chain.node(step) != chain.link(step);
    arrive(tally, bad, kOwnNs * steps);
  });
}

// The nanoseconds end in the reader's index, so that a test can tell who read.
void chase_far(const Queue& queue, const Chain& chain, Pattern pattern, u64 start, u32 steps,
               bool tma) {
  const int owner = sim::owner_of(chain.span.bytes()), reader = queue.device();
  const u64 each = (owner == reader ? kOwnNs : owner < 0 ? kHostNs : kPeerNs) + reader;
  const auto follow = [=](const u8* data, u64* tally) {
    u64 bad = 0;
    for (u64 step = start; step < start + steps; ++step) {
      const u64 word = (chain.link(step) - chain.span.address) / 8;
      bad += reinterpret_cast<const u64*>(data)[word] != pattern.word(word);
    }
    arrive(tally, bad, each * steps);
  };
  reading(queue, "chase_far", chain.span, 0, follow, tma ? "tma" : "sm");
}

void dot(const Queue& queue, const Operands& operands, bool, Shape) {
  summing(queue, "dot", operands, nullptr, false);
}

void reference_dot(const Queue& queue, const Operands& operands, const Pattern* made,
                   bool magnitudes) {
  summing(queue, "reference_dot", operands, made, magnitudes);
}

void generate(const Queue& queue, const Operands& operands, Pattern pattern) {
  launch(queue, "generate", {[=, format = Format(operands.dtype)] {
           for (u64 i = 0; i < operands.length; ++i) {
             format.store(operands.a, i, generated(pattern, 2 * i));
             format.store(operands.b, i, generated(pattern, 2 * i + 1));
           }
         }});
}

}  // namespace gpumicro::kernels
