// The arithmetic of a Mix on vectors. Each function here calls `use` with a function that takes two
// pointers to a vector of bytes each, and gives the results saturated to Bytes.
#pragma once

#include "mix.h"
#include "vector.h"

#if defined(__aarch64__) && !defined(AR_PORTABLE)
#define AR_SHORT_MIXES
#endif

namespace armrun {
namespace {

template <typename Use, typename Join>
AR_INLINE void with_quads(Use use, Join join) {
  use([=](const Byte* a, const Byte* b) AR_INLINE_LAMBDA {
    Quad x = load_quad(a);
    const Quad y = load_quad(b);
    AR_UNROLL for (int i = 0; i < 4; ++i) x.part[i] = join(x.part[i], y.part[i]);
    return saturate_quad(x);
  });
}

#if defined(AR_SHORT_MIXES)
// Arm cores multiply 32-bit lanes at half the rate of narrower ones, and widen in a single pipe.

AR_INLINE bool is_byte(int32_t x) { return x == int8_t(x); }

// With multiplier = 2^16 * high + low, the sum's upper half is the upper half of the low products,
// plus the high products. Those are of two bytes.
AR_INLINE int32_t high_part(int32_t multiplier) { return (multiplier + 0x8000) >> 16; }

template <typename Use>
AR_INLINE void with_short_sum(const Mix& mix, Use use) {
  const I16 low_a = vdupq_n_s16(mix.first), low_b = vdupq_n_s16(mix.second);
  const I8 high_a = vdupq_n_s8(high_part(mix.first)), high_b = vdupq_n_s8(high_part(mix.second));
  const I16 shift = vdupq_n_s16(16 - mix.shift);
  const volatile I32 bias = vdupq_n_s32(mix.bias);  // a load is cheaper than a register's copy
  const auto upper = [&](I16 x, I16 y) AR_INLINE_LAMBDA {
    const I32 first = vmlal_s16(bias, vget_low_s16(x), vget_low_s16(low_a));
    const I32 second = vmlal_high_s16(bias, x, low_a);
    return vuzp2q_s16((I16)vmlal_s16(first, vget_low_s16(y), vget_low_s16(low_b)),
                      (I16)vmlal_high_s16(second, y, low_b));
  };
  use([=](const Byte* a, const Byte* b) AR_INLINE_LAMBDA {
    const I8 x = load<I8>(a), y = load<I8>(b);
    I16 first = upper(vmovl_s8(vget_low_s8(x)), vmovl_s8(vget_low_s8(y)));
    I16 second = upper(vmovl_high_s8(x), vmovl_high_s8(y));
    first = vmlal_s8(first, vget_low_s8(x), vget_low_s8(high_a));
    first = vmlal_s8(first, vget_low_s8(y), vget_low_s8(high_b));
    second = vmlal_high_s8(vmlal_high_s8(second, x, high_a), y, high_b);
    return vqmovn_high_s16(vqmovn_s16(vshlq_s16(first, shift)), vshlq_s16(second, shift));
  });
}

template <typename Use>
AR_INLINE void with_short_product(const Mix& mix, F32 scale, Use use) {
  const I8 zero_a = vdupq_n_s8(mix.first), zero_b = vdupq_n_s8(mix.second);
  const I16 bias = vdupq_n_s16(mix.bias);
  const auto scaled = [=](I16 x, I16 y) AR_INLINE_LAMBDA {
    const I32 first = round_to_int(to_float(vmull_s16(vget_low_s16(x), vget_low_s16(y))) * scale);
    const I32 second = round_to_int(to_float(vmull_high_s16(x, y)) * scale);
    return vqaddq_s16(vqmovn_high_s32(vqmovn_s32(first), second), bias);
  };
  use([=](const Byte* a, const Byte* b) AR_INLINE_LAMBDA {
    const I8 x = load<I8>(a), y = load<I8>(b);
    const I16 first = scaled(vsubl_s8(vget_low_s8(x), vget_low_s8(zero_a)),
                             vsubl_s8(vget_low_s8(y), vget_low_s8(zero_b)));
    const I16 second = scaled(vsubl_high_s8(x, zero_a), vsubl_high_s8(y, zero_b));
    return vqmovn_high_s16(vqmovn_s16(first), second);
  });
}
#endif

template <typename Use>
AR_INLINE void with_sum(const Mix& mix, Use use) {
#if defined(AR_SHORT_MIXES)
  if (mix.shift >= 16 && is_byte(high_part(mix.first)) && is_byte(high_part(mix.second))) {
    return with_short_sum(mix, use);
  }
#endif
  const I32 first = splat<I32>(mix.first), second = splat<I32>(mix.second);
  const I32 bias = splat<I32>(mix.bias), shift = splat<I32>(mix.shift);
  with_quads(use, [=](I32 x, I32 y) { return (bias + x * first + y * second) >> shift; });
}

template <typename Use>
AR_INLINE void with_product(const Mix& mix, Use use) {
  // A product is below 2^16, and any but 0 saturates at this scale. So the conversion is in range.
  const F32 scale = splat<F32>(clamp(mix.scale, -1024.0f, 1024.0f));
#if defined(AR_SHORT_MIXES)
  if (is_byte(mix.first) && is_byte(mix.second) && is_byte(mix.bias)) {
    return with_short_product(mix, scale, use);
  }
#endif
  const I32 first = splat<I32>(mix.first), second = splat<I32>(mix.second);
  const I32 bias = splat<I32>(mix.bias);
  with_quads(use, [=](I32 x, I32 y) {
    return round_to_int(to_float((x - first) * (y - second)) * scale) + bias;
  });
}

}  // namespace
}  // namespace armrun
