// The operations of vector.h that NEON has instructions for, and that others compose.
#pragma once

AR_INLINE F32 minimum(F32 a, F32 b) { return a == a ? min(a, b) : a; }
AR_INLINE F32 maximum(F32 a, F32 b) { return a == a ? max(a, b) : a; }
AR_INLINE F32 min_number(F32 a, F32 b) { return min(b, a); }
AR_INLINE F32 max_number(F32 a, F32 b) { return max(b, a); }

// Adding a whole half would take the float just below a half up to 1.
AR_INLINE F32 round_away(F32 x) { return truncate(x + with_sign(splat<F32>(0x1.fffffep-2f), x)); }

AR_INLINE I32 rounding_shift(I32 x, I32 counts) {
  const U32 size = (U32)(x < 0 ? -x : x), half = splat<U32>(1u) << (U32)counts >> 1;
  const I32 shifted = (I32)((size + half) >> (U32)counts);
  return x < 0 ? -shifted : shifted;
}

template <typename T>
AR_INLINE Quad load_quad(const T* from) {
  return {{load_wide(from), load_wide(from + kLanes), load_wide(from + 2 * kLanes),
           load_wide(from + 3 * kLanes)}};
}
