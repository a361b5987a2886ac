// The operations of vector.h that the portable kernels and ARMv7 have no instruction for.
#pragma once

// Adding 2^23 pushes the fraction out. Larger floats have none.
AR_INLINE F32 round_even(F32 x) {
  return magnitude(x) < 0x1p23f ? with_sign(magnitude(x) + 0x1p23f - 0x1p23f, x) : x;
}

AR_INLINE I32 round_to_int(F32 x) { return __builtin_convertvector(round_even(x), I32); }
AR_INLINE F32 round_down(F32 x) { return round_even(x) > x ? round_even(x) - 1 : round_even(x); }
AR_INLINE F32 round_up(F32 x) { return -round_down(-x); }
AR_INLINE F32 truncate(F32 x) { return with_sign(round_down(magnitude(x)), x); }

AR_INLINE F32 square_root(F32 x) {
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
}

struct ByteTable {
  const uint8_t* entries;

  AR_INLINE U8 operator()(U8 index) const {
    for (int i = 0; i < kVectorBytes; ++i) index[i] = entries[index[i]];
    return index;
  }
};
