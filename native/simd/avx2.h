// The operations of vector.h for AVX2 with FMA and F16C.
#pragma once

#define AR_MM(name) _mm256_##name
#define AR_ROUND _mm256_round_ps
using Integers = __m256i;
using HalfIntegers = __m128i;

AR_INLINE bool any(I32 mask) { return _mm256_movemask_epi8((__m256i)mask); }
AR_INLINE __m128i load_lane_bytes(const void* x) { return _mm_cvtsi64_si128(load<int64_t>(x)); }
AR_INLINE Integers gather_pairs(Integers x) { return _mm256_permute4x64_epi64(x, 0xd8); }
AR_INLINE Integers gather_words(Integers x) {
  return _mm256_permutevar8x32_epi32(x, (Integers)I32{0, 4, 1, 5, 2, 6, 3, 7});
}

// A byte shuffle reads 16 entries, and gives 0 where the top bit is set. Bits 4 to 6 then choose.
struct ByteTable {
  const uint8_t* entries;

  AR_INLINE U8 operator()(U8 index) const { return (U8)choose<6>(0, index); }

  AR_INLINE __m256i row(int first, U8 index) const {
    const __m256i sixteen = _mm256_broadcastsi128_si256(load<__m128i>(entries + first));
    return _mm256_shuffle_epi8(sixteen, (__m256i)index);
  }

  template <int Bit>
  AR_INLINE __m256i choose(int first, U8 index) const {
    if constexpr (Bit == 3) {
      return row(first, index) | row(first + 128, index ^ 0x80);
    } else {
      const __m256i clear = choose<Bit - 1>(first, index);
      const __m256i set = choose<Bit - 1>(first + (1 << Bit), index);
      return _mm256_blendv_epi8(clear, set, (__m256i)((U16)index << (7 - Bit)));
    }
  }
};

#include "x86.h"
