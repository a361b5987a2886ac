// The operations of vector.h without intrinsics, for any CPU.
#pragma once

AR_INLINE U8 load_bytes(const char* from, int bytes) {
  return bytes == kVectorBytes ? load<U8>(from) : load_pieces<kVectorBytes>(from, bytes);
}

AR_INLINE void store_bytes(char* to, U8 value, int bytes) {
  bytes == kVectorBytes ? store(to, value) : store_pieces<kVectorBytes>(to, value, bytes);
}

AR_INLINE F32 fma(F32 a, F32 b, F32 c) { return a * b + c; }
AR_INLINE F32 min(F32 a, F32 b) { return a < b ? a : b; }
AR_INLINE F32 max(F32 a, F32 b) { return a > b ? a : b; }

// Adding 2^23 pushes the fraction out. Larger floats have none.
AR_INLINE I32 round_to_int(F32 x) {
  const F32 step = x < 0 ? splat<F32>(-0x1p23f) : splat<F32>(0x1p23f);
  return __builtin_convertvector((x > -0x1p23f) & (x < 0x1p23f) ? x + step - step : x, I32);
}
