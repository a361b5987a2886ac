// The operations of vector.h for AArch64 and ARMv7.
#pragma once

#if defined(__arm__)
#include "emulated.h"
#include "neon32.h"
#endif

AR_INLINE F32 fma(F32 a, F32 b, F32 c) { return vfmaq_f32(c, a, b); }
AR_INLINE F32 min(F32 a, F32 b) { return vminq_f32(a, b); }
AR_INLINE F32 max(F32 a, F32 b) { return vmaxq_f32(a, b); }
AR_INLINE F32 minimum(F32 a, F32 b) { return vminq_f32(a, b); }
AR_INLINE F32 maximum(F32 a, F32 b) { return vmaxq_f32(a, b); }
AR_INLINE I32 saturate_to_int(F32 x) { return vcvtq_s32_f32(x); }
AR_INLINE bool any(I32 mask) { return vmaxvq_u32((U32)mask); }
AR_INLINE I32 high_multiply(I32 a, I32 b) { return vqrdmulhq_s32(a, b); }

// The instruction rounds halves up, so a negative number that is to be shifted first loses 1.
AR_INLINE I32 rounding_shift(I32 x, I32 counts) {
  return vrshlq_s32(vqaddq_s32(x, (x & -counts) >> 31), -counts);
}

AR_INLINE I32 load_wide(const int8_t* x) {
  return vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)vdup_n_u32(load<uint32_t>(x)))));
}
AR_INLINE I32 load_wide(const uint8_t* x) {
  return (I32)vmovl_u16(vget_low_u16(vmovl_u8((uint8x8_t)vdup_n_u32(load<uint32_t>(x)))));
}
AR_INLINE I32 load_wide(const int16_t* x) { return vmovl_s16(load<int16x4_t>(x)); }
AR_INLINE I32 load_wide(const uint16_t* x) { return (I32)vmovl_u16(load<uint16x4_t>(x)); }
AR_INLINE F32 load_wide(const Half* x) { return vcvt_f32_f16(load<float16x4_t>(x)); }
AR_INLINE void store_halves(Half* to, F32 x) { store(to, vcvt_f16_f32(x)); }

AR_INLINE Quad quad_of(I16 low, I16 high) {
  return {{vmovl_s16(vget_low_s16(low)), vmovl_high_s16(low), vmovl_s16(vget_low_s16(high)),
           vmovl_high_s16(high)}};
}
AR_INLINE Quad load_quad(const int8_t* from) {
  const I8 x = load<I8>(from);
  return quad_of(vmovl_s8(vget_low_s8(x)), vmovl_high_s8(x));
}
AR_INLINE Quad load_quad(const uint8_t* from) {
  const U8 x = load<U8>(from);
  return quad_of((I16)vmovl_u8(vget_low_u8(x)), (I16)vmovl_high_u8(x));
}

AR_INLINE Bytes saturate_quad(Quad x) {
  const I16 low = vqmovn_high_s32(vqmovn_s32(x.part[0]), x.part[1]);
  return vqmovn_high_s16(vqmovn_s16(low), vqmovn_high_s32(vqmovn_s32(x.part[2]), x.part[3]));
}

AR_INLINE U16 load_words(const uint8_t* x) { return vmovl_u8(vld1_u8(x)); }
AR_INLINE U8 saturate_words(I16 a, I16 b) { return vqmovun_high_s16(vqmovun_s16(a), b); }
AR_INLINE U16 high_words(U16 a, U16 b) {
  return vuzp2q_u16((U16)vmull_u16(vget_low_u16(a), vget_low_u16(b)), (U16)vmull_high_u16(a, b));
}

AR_INLINE U8 picked(U8 bytes, U8 index) { return vqtbl1q_u8(bytes, index); }

#if defined(__arm__)
AR_INLINE F32 min_number(F32 a, F32 b) { return b < a ? b : a; }
AR_INLINE F32 max_number(F32 a, F32 b) { return b > a ? b : a; }
AR_INLINE F32 round_away(F32 x) { return truncate(x + with_sign(splat<F32>(0x1.fffffep-2f), x)); }
#else
AR_INLINE I32 round_to_int(F32 x) { return vcvtnq_s32_f32(x); }
AR_INLINE F32 min_number(F32 a, F32 b) { return vminnmq_f32(a, b); }
AR_INLINE F32 max_number(F32 a, F32 b) { return vmaxnmq_f32(a, b); }
AR_INLINE F32 square_root(F32 x) { return vsqrtq_f32(x); }
AR_INLINE F32 round_even(F32 x) { return vrndnq_f32(x); }
AR_INLINE F32 round_away(F32 x) { return vrndaq_f32(x); }
AR_INLINE F32 round_down(F32 x) { return vrndmq_f32(x); }
AR_INLINE F32 round_up(F32 x) { return vrndpq_f32(x); }

// Each lookup covers 64 entries, and leaves the lanes whose index lies beyond them.
struct ByteTable {
  const uint8_t* entries;
  AR_INLINE uint8x16x4_t part(int at) const { return vld1q_u8_x4(entries + 64 * at); }
  const uint8x16x4_t first = part(0), second = part(1), third = part(2), fourth = part(3);

  AR_INLINE U8 operator()(U8 index) const {
    const U8 low = vqtbx4q_u8(vqtbl4q_u8(first, index), second, index ^ 64);
    return vqtbx4q_u8(vqtbx4q_u8(low, third, index ^ 128), fourth, index ^ 192);
  }
};
#endif
