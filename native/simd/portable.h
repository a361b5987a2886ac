// The operations of vector.h without intrinsics, for any CPU.
#pragma once

#include "emulated.h"

AR_INLINE F32 fma(F32 a, F32 b, F32 c) { return a * b + c; }
AR_INLINE F32 min(F32 a, F32 b) { return a < b ? a : b; }
AR_INLINE F32 max(F32 a, F32 b) { return a > b ? a : b; }
AR_INLINE bool any(I32 mask) { return mask[0] | mask[1] | mask[2] | mask[3]; }

AR_INLINE I32 saturate_to_int(F32 x) {
  const I32 whole = __builtin_convertvector(magnitude(x) < 0x1p31f ? x : F32{}, I32);
  return x >= 0x1p31f ? splat<I32>(INT32_MAX) : x <= -0x1p31f ? splat<I32>(INT32_MIN) : whole;
}

AR_INLINE I32 high_multiply(I32 a, I32 b) {
  for (int i = 0; i < kLanes; ++i) {
    a[i] = min<int64_t>((int64_t{a[i]} * b[i] + (1 << 30)) >> 31, INT32_MAX);
  }
  return a;
}

template <typename T>
AR_INLINE I32 load_wide(const T* from) {
  return __builtin_convertvector(load<Vector<T, kLanes>>(from), I32);
}

// Subnormal halves count units of 2^-24, which is also the last place of floats from 0.5 to 1.
AR_INLINE F32 load_wide(const Half* from) {
  const U32 bits = (U32)load_wide(&from->bits), size = bits & 0x7fff;
  const U32 normal = (size << 13) + (size >= 0x7c00 ? splat<U32>(224u << 23) : 112u << 23);
  const F32 small = (F32)(size | 126 << 23) - 0.5f;
  return with_sign(size < 0x400 ? small : (F32)normal, (F32)(bits << 16));
}

AR_INLINE void store_halves(Half* to, F32 x) {
  const U32 size = (U32)magnitude(x), small = (U32)(magnitude(x) + 0.5f) & 0x7ff;
  const U32 normal =
      min((size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13, splat<U32>(0x7c00u));
  const U32 bits = x != x ? splat<U32>(0x7e00u) : size < 113 << 23 ? small : normal;
  store(to, __builtin_convertvector(bits | ((U32)x >> 16 & 0x8000), Vector<uint16_t, kLanes>));
}

AR_INLINE Bytes saturate_quad(Quad x) {
  constexpr int kLowest = Byte(-1) < 0 ? -128 : 0;
  for (I32& part : x.part) part = min(max(part, splat<I32>(kLowest)), splat<I32>(kLowest + 255));
  return (Bytes)low_bytes(x);
}

AR_INLINE U16 load_words(const uint8_t* from) {
  return __builtin_convertvector(load<Vector<uint8_t, kVectorBytes / 2>>(from), U16);
}

AR_INLINE U8 saturate_words(I16 a, I16 b) {
  const I16 most = splat<I16>(int16_t{255});
  return shuffle<even_lanes>((U8)min(max(a, I16{}), most), (U8)min(max(b, I16{}), most));
}

AR_INLINE U16 high_words(U16 a, U16 b) {
  for (int i = 0; i < kVectorBytes / 2; ++i) a[i] = uint32_t{a[i]} * b[i] >> 16;
  return a;
}

AR_INLINE U8 picked(U8 bytes, U8 index) {
  for (int i = 0; i < kVectorBytes; ++i) index[i] = bytes[index[i]];
  return index;
}

#include "composed.h"
