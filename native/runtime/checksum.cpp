// XXH64 with seed 0. It reads as fast as memory delivers, so a load can check a whole file.
#include <cstring>

#include "internal.h"

namespace {

constexpr uint64_t kPrimes[] = {0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9,
                                0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5};

template <typename T>
uint64_t take(const uint8_t*& from) {
  T value;
  memcpy(&value, from, sizeof value);
  from += sizeof value;
  return value;
}

uint64_t rotate(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }
uint64_t mix(uint64_t lane, uint64_t x) { return rotate(lane + x * kPrimes[1], 31) * kPrimes[0]; }

}  // namespace

uint64_t armrun_checksum(const void* data, uint64_t bytes) {
  const uint8_t *from = static_cast<const uint8_t*>(data), *end = from + bytes;
  uint64_t hash = kPrimes[4];
  if (bytes >= 32) {
    uint64_t lanes[] = {kPrimes[0] + kPrimes[1], kPrimes[1], 0, -kPrimes[0]};
    while (end - from >= 32) {
      // The hardware's own prefetching stops at the end of each page.
      __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + 2048));
      for (uint64_t& lane : lanes) lane = mix(lane, take<uint64_t>(from));
    }
    hash = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18);
    for (uint64_t lane : lanes) hash = (hash ^ mix(0, lane)) * kPrimes[0] + kPrimes[3];
  }
  hash += bytes;
  while (end - from >= 8) {
    hash = rotate(hash ^ mix(0, take<uint64_t>(from)), 27) * kPrimes[0] + kPrimes[3];
  }
  if (end - from >= 4) {
    hash = rotate(hash ^ take<uint32_t>(from) * kPrimes[0], 23) * kPrimes[1] + kPrimes[2];
  }
  while (from < end) hash = rotate(hash ^ take<uint8_t>(from) * kPrimes[4], 11) * kPrimes[0];
  hash = (hash ^ hash >> 33) * kPrimes[1];
  hash = (hash ^ hash >> 29) * kPrimes[2];
  return hash ^ hash >> 32;
}
