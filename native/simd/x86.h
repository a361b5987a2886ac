// The operations of vector.h that AVX2 and AVX-512 build in the same way. Packs work within
// 128-bit lanes, so `gather_pairs` or `gather_words` puts their results in order.
#pragma once

AR_INLINE F32 fma(F32 a, F32 b, F32 c) { return AR_MM(fmadd_ps)(a, b, c); }
AR_INLINE F32 min(F32 a, F32 b) { return AR_MM(min_ps)(a, b); }
AR_INLINE F32 max(F32 a, F32 b) { return AR_MM(max_ps)(a, b); }
AR_INLINE I32 round_to_int(F32 x) { return (I32)AR_MM(cvtps_epi32)(x); }
AR_INLINE F32 square_root(F32 x) { return AR_MM(sqrt_ps)(x); }
AR_INLINE F32 round_even(F32 x) { return AR_ROUND(x, _MM_FROUND_TO_NEAREST_INT); }
AR_INLINE F32 round_down(F32 x) { return AR_ROUND(x, _MM_FROUND_TO_NEG_INF); }
AR_INLINE F32 round_up(F32 x) { return AR_ROUND(x, _MM_FROUND_TO_POS_INF); }
AR_INLINE F32 truncate(F32 x) { return AR_ROUND(x, _MM_FROUND_TO_ZERO); }

AR_INLINE HalfIntegers load_half(const void* from) { return load<HalfIntegers>(from); }
AR_INLINE I32 load_wide(const int8_t* x) { return (I32)AR_MM(cvtepi8_epi32)(load_lane_bytes(x)); }
AR_INLINE I32 load_wide(const uint8_t* x) { return (I32)AR_MM(cvtepu8_epi32)(load_lane_bytes(x)); }
AR_INLINE I32 load_wide(const int16_t* x) { return (I32)AR_MM(cvtepi16_epi32)(load_half(x)); }
AR_INLINE I32 load_wide(const uint16_t* x) { return (I32)AR_MM(cvtepu16_epi32)(load_half(x)); }
AR_INLINE F32 load_wide(const Half* x) { return AR_MM(cvtph_ps)(load_half(x)); }
AR_INLINE void store_halves(Half* to, F32 x) { store(to, AR_MM(cvtps_ph)(x, 0)); }
AR_INLINE U16 load_words(const uint8_t* x) { return (U16)AR_MM(cvtepu8_epi16)(load_half(x)); }

AR_INLINE U16 high_words(U16 a, U16 b) { return (U16)AR_MM(mulhi_epu16)((Integers)a, (Integers)b); }
AR_INLINE Integers pack_words(I32 a, I32 b) { return AR_MM(packs_epi32)((Integers)a, (Integers)b); }

AR_INLINE Bytes saturate_quad(Quad x) {
  const Integers low = pack_words(x.part[0], x.part[1]), high = pack_words(x.part[2], x.part[3]);
  return (Bytes)gather_words(AR_MM(packus_epi16)(low, high));
}

AR_INLINE U8 saturate_words(I16 a, I16 b) {
  return (U8)gather_pairs(AR_MM(packus_epi16)((Integers)a, (Integers)b));
}

AR_INLINE I32 high_multiply(I32 a, I32 b) {
  using U64 = Vector<uint64_t>;
  const auto times = [](U64 x, U64 y) { return (U64)AR_MM(mul_epi32)((Integers)x, (Integers)y); };
  const U64 even = times((U64)a, (U64)b) + (1 << 30);
  const U64 odd = times((U64)a >> 32, (U64)b >> 32) + (1 << 30);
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
