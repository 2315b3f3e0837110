// One thread's inner loops. Each works on bytes [begin, end) of buffers at any address.
#pragma once

#include "pattern/damage.hpp"

namespace gpumicro::loops {

u64 checksum(const u8* data, u64 begin, u64 end);
void fill(u8* data, Pattern pattern, u64 begin, u64 end);
bool matches(const Region& region, u64 begin, u64 end);

// These write past the caches, so the data is in memory when they return.
// `data + begin` and `to + begin` are on 64-byte boundaries.
void stream_fill(u8* data, Pattern pattern, u64 begin, u64 end);
void stream_clear(u8* data, u64 begin, u64 end);
void stream_copy(u8* to, const u8* from, u64 begin, u64 end);

// Writes the lines back and drops them from every cache.
void evict(const u8* data, u64 begin, u64 end);

// The core's clock, from the time of a chain of one-cycle instructions.
double cycles_per_second();

}  // namespace gpumicro::loops
