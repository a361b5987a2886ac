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
