// The operations of vector.h for AVX-512 F, BW, DQ and VL.
#pragma once

#define AR_MM(name) _mm512_##name
#define AR_ROUND _mm512_roundscale_ps
using Integers = __m512i;
using HalfIntegers = __m256i;

AR_INLINE bool any(I32 mask) { return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask); }
AR_INLINE __m128i load_lane_bytes(const void* x) { return load<__m128i>(x); }
AR_INLINE Integers gather_pairs(Integers x) {
  return _mm512_permutexvar_epi64((Integers)I64{0, 2, 4, 6, 1, 3, 5, 7}, x);
}
AR_INLINE Integers gather_words(Integers x) {
  const I32 order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return _mm512_permutexvar_epi32((Integers)order, x);
}

// Only words can be permuted, so each byte fetches the pair of entries that holds its own.
struct ByteTable {
  const uint8_t* entries;
  const __m512i quarters[4] = {load<__m512i>(entries), load<__m512i>(entries + 64),
                               load<__m512i>(entries + 128), load<__m512i>(entries + 192)};

  AR_INLINE U8 operator()(U8 index) const {
    const U16 even = pairs((U16)index << 8), odd = pairs((U16)index);
    const U8 first = (U8)((even & 0xff) | odd << 8), second = (U8)(even >> 8 | (odd & 0xff00));
    return index & 1 ? second : first;
  }

  // For the high byte of each word.
  AR_INLINE U16 pairs(U16 words) const {
    const __m512i index = (__m512i)(words >> 9);
    const U16 low = (U16)_mm512_permutex2var_epi16(quarters[0], index, quarters[1]);
    const U16 high = (U16)_mm512_permutex2var_epi16(quarters[2], index, quarters[3]);
    return (I16)words < 0 ? high : low;
  }
};

#include "x86.h"
