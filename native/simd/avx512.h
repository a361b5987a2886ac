// The operations of vector.h for AVX-512 F, BW, DQ and VL.
#pragma once

AR_INLINE __mmask64 first_bytes(int count) { return _bzhi_u64(~uint64_t{0}, count); }

AR_INLINE U8 load_bytes(const char* from, int bytes) {
  return (U8)_mm512_maskz_loadu_epi8(first_bytes(bytes), from);
}

AR_INLINE void store_bytes(char* to, U8 value, int bytes) {
  _mm512_mask_storeu_epi8(to, first_bytes(bytes), (__m512i)value);
}

AR_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }
AR_INLINE F32 min(F32 a, F32 b) { return _mm512_min_ps(a, b); }
AR_INLINE F32 max(F32 a, F32 b) { return _mm512_max_ps(a, b); }
AR_INLINE I32 round_to_int(F32 x) { return (I32)_mm512_cvtps_epi32(x); }

AR_INLINE F32 square_root(F32 x) { return _mm512_sqrt_ps(x); }
AR_INLINE F32 round_even(F32 x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT); }
AR_INLINE F32 round_down(F32 x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF); }
AR_INLINE F32 round_up(F32 x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_POS_INF); }
AR_INLINE F32 truncate(F32 x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_ZERO); }
AR_INLINE bool any(I32 mask) { return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask); }

AR_INLINE I64 multiply_low_halves(I64 a, I64 b) {
  return (I64)_mm512_mul_epi32((__m512i)a, (__m512i)b);
}

AR_INLINE I32 load_wide(const int8_t* x) { return (I32)_mm512_cvtepi8_epi32(load<__m128i>(x)); }
AR_INLINE I32 load_wide(const uint8_t* x) { return (I32)_mm512_cvtepu8_epi32(load<__m128i>(x)); }
AR_INLINE I32 load_wide(const int16_t* x) { return (I32)_mm512_cvtepi16_epi32(load<__m256i>(x)); }
AR_INLINE I32 load_wide(const uint16_t* x) { return (I32)_mm512_cvtepu16_epi32(load<__m256i>(x)); }
AR_INLINE F32 load_wide(const Half* x) { return _mm512_cvtph_ps(load<__m256i>(x)); }
AR_INLINE void store_halves(Half* to, F32 x) { store(to, _mm512_cvtps_ph(x, 0)); }

AR_INLINE Bytes saturate_quad(Quad x) {
  const __m512i low = _mm512_packs_epi32((__m512i)x.part[0], (__m512i)x.part[1]);
  const __m512i high = _mm512_packs_epi32((__m512i)x.part[2], (__m512i)x.part[3]);
  const I32 order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return (Bytes)_mm512_permutexvar_epi32((__m512i)order, _mm512_packus_epi16(low, high));
}

AR_INLINE U16 load_words(const uint8_t* x) { return (U16)_mm512_cvtepu8_epi16(load<__m256i>(x)); }
AR_INLINE U16 high_words(U16 a, U16 b) { return (U16)_mm512_mulhi_epu16((__m512i)a, (__m512i)b); }
AR_INLINE U8 saturate_words(I16 a, I16 b) {
  const I64 order = {0, 2, 4, 6, 1, 3, 5, 7};
  return (U8)_mm512_permutexvar_epi64((__m512i)order, _mm512_packus_epi16((__m512i)a, (__m512i)b));
}

AR_INLINE U32 words_at(const uint8_t* base, I32 offsets) {
  return (U32)_mm512_i32gather_epi32((__m512i)offsets, base, 1);
}

// Only words can be permuted, so each byte fetches the pair of entries that holds its own.
class ByteTable {
 public:
  AR_INLINE explicit ByteTable(const uint8_t* entries) {
    AR_UNROLL for (int i = 0; i < 4; ++i) quarters_[i] = load<__m512i>(entries + 64 * i);
  }

  AR_INLINE U8 operator()(U8 index) const {
    const U16 even = pairs((U16)index << 8), odd = pairs((U16)index);
    const U8 first = (U8)((even & 0xff) | odd << 8), second = (U8)(even >> 8 | (odd & 0xff00));
    return index & 1 ? second : first;
  }

 private:
  // For the high byte of each word.
  AR_INLINE U16 pairs(U16 words) const {
    const __m512i index = (__m512i)(words >> 9);
    const U16 low = (U16)_mm512_permutex2var_epi16(quarters_[0], index, quarters_[1]);
    const U16 high = (U16)_mm512_permutex2var_epi16(quarters_[2], index, quarters_[3]);
    return (I16)words < 0 ? high : low;
  }

  __m512i quarters_[4];
};

#include "x86.h"
