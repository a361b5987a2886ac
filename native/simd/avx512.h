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
