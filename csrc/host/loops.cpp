#include "host/loops.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
// Compiled for each vector width; the loader picks the widest that the CPU has.
#define VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORIZED
#endif

namespace gpumicro::loops {
namespace {

constexpr u64 kLine = 64;

template <class T>
inline T load(const u8* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

// Pattern::word for consecutive indices: the first multiplication becomes an addition.
class Words {
 public:
  Words(Pattern pattern, u64 first) : scaled_((pattern.key + first) * kMix1) {}

  u64 next() {
    const u64 word = mix_scaled(scaled_);
    scaled_ += kMix1;
    return word;
  }

 private:
  u64 scaled_;
};

u64 checksum_lanes_plain(const u8* data, u64 first, u64 count) {
  u64 sum = 0;
  u32 weight = lane_weight(first);
  for (u64 lane = 0; lane < count; ++lane, weight += 2 * kWeight) {
    sum += u64(load<u32>(data + 4 * (first + lane))) * weight;
  }
  return sum;
}

VECTORIZED void fill_words(u8* to, Words words, u64 count) {
  for (u64 i = 0; i < count; ++i) {
    const u64 word = words.next();
    std::memcpy(to + 8 * i, &word, 8);
  }
}

VECTORIZED u64 compare_words(const u8* from, Words words, u64 count) {
  u64 difference = 0;
  for (u64 i = 0; i < count; ++i) difference |= load<u64>(from + 8 * i) ^ words.next();
  return difference;
}

#ifdef __x86_64__

// By hand: the compiler's version ran at 11 GB/s a core on Zen 4, well under the memory's rate.
__attribute__((target("avx2"))) u64 checksum_lanes_avx2(const u8* data, u64 first, u64 count) {
  // Each 64-bit element holds an even lane and an odd one. The multiplier takes low halves.
  const auto weight = [first](u64 lane) { return lane_weight(first + lane); };
  __m256i even = _mm256_setr_epi64x(weight(0), weight(2), weight(4), weight(6));
  __m256i odd = _mm256_setr_epi64x(weight(1), weight(3), weight(5), weight(7));
  const __m256i step = _mm256_set1_epi64x(u32(weight(8) - weight(0)));
  __m256i sums = _mm256_setzero_si256();
  u64 lane = 0;
#pragma GCC unroll 4
  for (; lane + 8 <= count; lane += 8) {
    // The hardware's prefetcher stops at each 4 KiB; this gained 38% on a Xeon and 10% on Zen 4.
    __builtin_prefetch(data + 4 * (first + lane) + 4096);
    const __m256i v =
        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(data + 4 * (first + lane)));
    sums =
        _mm256_add_epi64(sums, _mm256_add_epi64(_mm256_mul_epu32(v, even),
                                                _mm256_mul_epu32(_mm256_srli_epi64(v, 32), odd)));
    even = _mm256_add_epi64(even, step);
    odd = _mm256_add_epi64(odd, step);
  }
  u64 sum = checksum_lanes_plain(data, first + lane, count - lane);
  for (int i = 0; i < 4; ++i) sum += u64(sums[i]);
  return sum;
}

u64 checksum_lanes(const u8* data, u64 first, u64 count) {
  const bool wide = count >= 16 && __builtin_cpu_supports("avx2");
  return wide ? checksum_lanes_avx2(data, first, count) : checksum_lanes_plain(data, first, count);
}

__attribute__((target("avx"))) void stream_lines_avx(u8* to, const u8* from, u64 bytes) {
  for (u64 at = 0; at < bytes; at += 32) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + at),
                        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + at)));
  }
}

void stream_lines(u8* to, const u8* from, u64 bytes) {
  if (__builtin_cpu_supports("avx")) return stream_lines_avx(to, from, bytes);
  for (u64 at = 0; at < bytes; at += 16)
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at), load<__m128i>(from + at));
}

bool has_clflushopt() {
  unsigned a = 0, b = 0, c = 0, d = 0;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & bit_CLFLUSHOPT);
}
const bool kFastEviction = has_clflushopt();

void evict_line(const u8* line) {
  if (kFastEviction)
    asm volatile("clflushopt %0" : : "m"(*line));
  else
    _mm_clflush(line);
}

void drain() { _mm_mfence(); }

#elif defined(__aarch64__)

constexpr auto checksum_lanes = checksum_lanes_plain;

// Arm server cores stop caching a run of whole-line stores by themselves.
void stream_lines(u8* to, const u8* from, u64 bytes) { std::memcpy(to, from, bytes); }
void evict_line(const u8* line) { asm volatile("dc civac, %0" : : "r"(line) : "memory"); }
void drain() { asm volatile("dsb sy" : : : "memory"); }

#else
#error "gpumicro needs x86-64 or AArch64, as CUDA does"
#endif

}  // namespace

u64 checksum(const u8* data, u64 begin, u64 end) {
  const u64 first = ceil_div(begin, 4), last = end / 4;
  if (first >= last) return checksum_of_bytes(data, begin, end);
  return checksum_of_bytes(data, begin, 4 * first) + checksum_lanes(data, first, last - first) +
         checksum_of_bytes(data, 4 * last, end);
}

void fill(u8* data, Pattern pattern, u64 begin, u64 end) {
  for (; begin < end && begin % 8; ++begin) data[begin] = pattern.byte(begin);
  const u64 words = (end - begin) / 8;
  fill_words(data + begin, {pattern, begin / 8}, words);
  for (begin += 8 * words; begin < end; ++begin) data[begin] = pattern.byte(begin);
}

bool matches(const Region& region, u64 begin, u64 end) {
  const u8* data = region.span.bytes();
  const auto wrong = [&](u64 at) { return data[at] ^ region.pattern.byte(region.origin + at); };
  u64 difference = 0;
  for (; begin < end && (region.origin + begin) % 8; ++begin) difference |= wrong(begin);
  const u64 words = (end - begin) / 8;
  difference |= compare_words(data + begin, {region.pattern, (region.origin + begin) / 8}, words);
  for (begin += 8 * words; begin < end; ++begin) difference |= wrong(begin);
  return difference == 0;
}

void stream_fill(u8* data, Pattern pattern, u64 begin, u64 end) {
  // Small enough that making the next piece overlaps with the stores of the last.
  alignas(kLine) u8 piece[512];
  for (; end - begin >= sizeof piece; begin += sizeof piece) {
    fill_words(piece, {pattern, begin / 8}, sizeof piece / 8);
    stream_lines(data + begin, piece, sizeof piece);
  }
  fill(data, pattern, begin, end);
  evict(data, begin, end);
}

void stream_clear(u8* data, u64 begin, u64 end) {
  alignas(kLine) u8 piece[4096];
  std::memset(piece, kSentinel, sizeof piece);
  for (; end - begin >= sizeof piece; begin += sizeof piece)
    stream_lines(data + begin, piece, sizeof piece);
  std::memset(data + begin, kSentinel, end - begin);
  evict(data, begin, end);
}

void stream_copy(u8* to, const u8* from, u64 begin, u64 end) {
  const u64 tail = begin + (end - begin) / kLine * kLine;
  stream_lines(to + begin, from + begin, tail - begin);
  std::memcpy(to + tail, from + tail, end - tail);
  evict(to, tail, end);
}

void evict(const u8* data, u64 begin, u64 end) {
  for (u64 at = begin; at < end; at += kLine) evict_line(data + at);
  drain();
}

double cycles_per_second() {
  constexpr u64 kRounds = 50'000;
  double best = 0;
  for (int attempt = 0; attempt < 3; ++attempt) {  // an interrupt can only lower the figure
    u64 x = 1, y = kMix1;
    asm volatile("" : "+r"(y));  // not a constant: some cores fold constant additions away
    const auto start = std::chrono::steady_clock::now();
#pragma GCC unroll 16
    for (u64 round = 0; round < kRounds; ++round) {
      x = (x + y) ^ y;
      asm volatile("" : "+r"(x));
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2 * kRounds / elapsed.count());
  }
  return best;
}

}  // namespace gpumicro::loops
