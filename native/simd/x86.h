// The operations of vector.h that AVX2 and AVX-512 build in the same way.
#pragma once

AR_INLINE I32 high_multiply(I32 a, I32 b) {
  using U64 = Vector<uint64_t>;
  const U64 even = (U64)multiply_low_halves((I64)a, (I64)b) + (1 << 30);
  const U64 odd = (U64)multiply_low_halves((I64)((U64)a >> 32), (I64)((U64)b >> 32)) + (1 << 30);
  const I32 product = (I32)((even >> 31 & 0xffffffff) | (odd << 1 & 0xffffffff00000000));
  // Only the square of the lowest value gives that value back.
  return product == INT32_MIN ? splat<I32>(INT32_MAX) : product;
}

// A conversion that fails gives the lowest value.
AR_INLINE I32 saturate_to_int(F32 x) {
  const I32 whole = round_to_int(truncate(x));
  return x >= 0x1p31f ? splat<I32>(INT32_MAX) : x == x ? whole : I32{};
}

AR_INLINE Vector<uint8_t, 16> picked(Vector<uint8_t, 16> bytes, Vector<uint8_t, 16> index) {
  return (Vector<uint8_t, 16>)_mm_shuffle_epi8((__m128i)bytes, (__m128i)index);
}

#include "composed.h"
