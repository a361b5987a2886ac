// The operations of vector.h for AArch64.
#pragma once

AR_INLINE U8 load_bytes(const char* from, int bytes) {
  return bytes == kVectorBytes ? load<U8>(from) : load_pieces<kVectorBytes>(from, bytes);
}

AR_INLINE void store_bytes(char* to, U8 value, int bytes) {
  bytes == kVectorBytes ? store(to, value) : store_pieces<kVectorBytes>(to, value, bytes);
}

AR_INLINE F32 fma(F32 a, F32 b, F32 c) { return vfmaq_f32(c, a, b); }
AR_INLINE F32 min(F32 a, F32 b) { return vminq_f32(a, b); }
AR_INLINE F32 max(F32 a, F32 b) { return vmaxq_f32(a, b); }
AR_INLINE I32 round_to_int(F32 x) { return vcvtnq_s32_f32(x); }
