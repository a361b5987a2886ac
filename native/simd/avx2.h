// The operations of vector.h for AVX2 with FMA and F16C.
#pragma once

AR_INLINE U8 load_bytes(const char* from, int bytes) {
  return bytes == kVectorBytes ? load<U8>(from) : load_pieces<kVectorBytes>(from, bytes);
}

AR_INLINE void store_bytes(char* to, U8 value, int bytes) {
  bytes == kVectorBytes ? store(to, value) : store_pieces<kVectorBytes>(to, value, bytes);
}

AR_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }
AR_INLINE F32 min(F32 a, F32 b) { return _mm256_min_ps(a, b); }
AR_INLINE F32 max(F32 a, F32 b) { return _mm256_max_ps(a, b); }
AR_INLINE I32 round_to_int(F32 x) { return (I32)_mm256_cvtps_epi32(x); }

AR_INLINE F32 square_root(F32 x) { return _mm256_sqrt_ps(x); }
AR_INLINE F32 round_even(F32 x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT); }
AR_INLINE F32 round_down(F32 x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEG_INF); }
AR_INLINE F32 round_up(F32 x) { return _mm256_round_ps(x, _MM_FROUND_TO_POS_INF); }
AR_INLINE F32 truncate(F32 x) { return _mm256_round_ps(x, _MM_FROUND_TO_ZERO); }
AR_INLINE bool any(I32 mask) { return _mm256_movemask_epi8((__m256i)mask); }

AR_INLINE I64 multiply_low_halves(I64 a, I64 b) {
  return (I64)_mm256_mul_epi32((__m256i)a, (__m256i)b);
}

AR_INLINE __m128i load_eight(const void* from) { return _mm_cvtsi64_si128(load<int64_t>(from)); }
AR_INLINE I32 load_wide(const int8_t* x) { return (I32)_mm256_cvtepi8_epi32(load_eight(x)); }
AR_INLINE I32 load_wide(const uint8_t* x) { return (I32)_mm256_cvtepu8_epi32(load_eight(x)); }
AR_INLINE I32 load_wide(const int16_t* x) { return (I32)_mm256_cvtepi16_epi32(load<__m128i>(x)); }
AR_INLINE I32 load_wide(const uint16_t* x) { return (I32)_mm256_cvtepu16_epi32(load<__m128i>(x)); }
AR_INLINE F32 load_wide(const Half* x) { return _mm256_cvtph_ps(load<__m128i>(x)); }
AR_INLINE void store_halves(Half* to, F32 x) { store(to, _mm256_cvtps_ph(x, 0)); }

AR_INLINE Bytes saturate_quad(Quad x) {
  const __m256i low = _mm256_packs_epi32((__m256i)x.part[0], (__m256i)x.part[1]);
  const __m256i high = _mm256_packs_epi32((__m256i)x.part[2], (__m256i)x.part[3]);
  const I32 order = {0, 4, 1, 5, 2, 6, 3, 7};
  return (Bytes)_mm256_permutevar8x32_epi32(_mm256_packus_epi16(low, high), (__m256i)order);
}

AR_INLINE U16 load_words(const uint8_t* x) { return (U16)_mm256_cvtepu8_epi16(load<__m128i>(x)); }
AR_INLINE U16 high_words(U16 a, U16 b) { return (U16)_mm256_mulhi_epu16((__m256i)a, (__m256i)b); }
AR_INLINE U8 saturate_words(I16 a, I16 b) {
  return (U8)_mm256_permute4x64_epi64(_mm256_packus_epi16((__m256i)a, (__m256i)b), 0xd8);
}

AR_INLINE U32 words_at(const uint8_t* base, I32 offsets) {
  return (U32)_mm256_i32gather_epi32((const int*)base, (__m256i)offsets, 1);
}

// A byte shuffle reads 16 entries, and gives 0 where the top bit is set. Bits 4 to 6 then choose.
class ByteTable {
 public:
  AR_INLINE explicit ByteTable(const uint8_t* entries) : entries_(entries) {}
  AR_INLINE U8 operator()(U8 index) const { return (U8)choose<6>(0, index); }

 private:
  AR_INLINE __m256i row(int first, U8 index) const {
    const __m256i entries = _mm256_broadcastsi128_si256(load<__m128i>(entries_ + first));
    return _mm256_shuffle_epi8(entries, (__m256i)index);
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

  const uint8_t* entries_;
};

#include "x86.h"
