// The AArch64 intrinsics that these files use, made of ARMv7's, so that both share one source.
#pragma once

AR_INLINE I16 vmovl_high_s8(I8 x) { return vmovl_s8(vget_high_s8(x)); }
AR_INLINE U16 vmovl_high_u8(U8 x) { return vmovl_u8(vget_high_u8(x)); }
AR_INLINE I32 vmovl_high_s16(I16 x) { return vmovl_s16(vget_high_s16(x)); }
AR_INLINE U32 vmull_high_u16(U16 a, U16 b) { return vmull_u16(vget_high_u16(a), vget_high_u16(b)); }
AR_INLINE I16 vmlal_high_s8(I16 sum, I8 a, I8 b) {
  return vmlal_s8(sum, vget_high_s8(a), vget_high_s8(b));
}

AR_INLINE I16 vqmovn_high_s32(int16x4_t low, I32 x) { return vcombine_s16(low, vqmovn_s32(x)); }
AR_INLINE I8 vqmovn_high_s16(int8x8_t low, I16 x) { return vcombine_s8(low, vqmovn_s16(x)); }
AR_INLINE U8 vqmovun_high_s16(uint8x8_t low, I16 x) { return vcombine_u8(low, vqmovun_s16(x)); }

AR_INLINE I16 vuzp1q_s16(I16 a, I16 b) {
  return vcombine_s16(vmovn_s32((I32)a), vmovn_s32((I32)b));
}
AR_INLINE U16 vuzp2q_u16(U16 a, U16 b) { return vuzpq_u16(a, b).val[1]; }
AR_INLINE I8 vzip1q_s8(I8 a, I8 b) { return vzipq_s8(a, b).val[0]; }
AR_INLINE I8 vzip2q_s8(I8 a, I8 b) { return vzipq_s8(a, b).val[1]; }
AR_INLINE I64 vzip1q_s64(I64 a, I64 b) { return vcombine_s64(vget_low_s64(a), vget_low_s64(b)); }
AR_INLINE I64 vzip2q_s64(I64 a, I64 b) { return vcombine_s64(vget_high_s64(a), vget_high_s64(b)); }

AR_INLINE I32 vpaddq_s32(I32 a, I32 b) {
  return vcombine_s32(vpadd_s32(vget_low_s32(a), vget_high_s32(a)),
                      vpadd_s32(vget_low_s32(b), vget_high_s32(b)));
}

AR_INLINE uint32_t vmaxvq_u32(U32 x) {
  const uint32x2_t half = vmax_u32(vget_low_u32(x), vget_high_u32(x));
  return vget_lane_u32(vpmax_u32(half, half), 0);
}

AR_INLINE U8 vqtbl1q_u8(U8 bytes, U8 index) {
  const uint8x8x2_t table = {{vget_low_u8(bytes), vget_high_u8(bytes)}};
  return vcombine_u8(vtbl2_u8(table, vget_low_u8(index)), vtbl2_u8(table, vget_high_u8(index)));
}
