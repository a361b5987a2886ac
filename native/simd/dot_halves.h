// Vectors of float16, and their products, for Armv8.2. It comes before the kernels' headers, whose
// templates must see these overloads.
#pragma once

#include "dot.h"

namespace armrun {
namespace {

using F16 = Vector<float16_t>;

template <>
AR_INLINE F16 splat<F16, float>(float value) {
  return vdupq_n_f16(value);
}

template <>
AR_INLINE F16 splat<F16, float16_t>(float16_t value) {
  return vdupq_n_f16(value);
}

AR_INLINE F16 fma(F16 a, F16 b, F16 c) { return vfmaq_f16(c, a, b); }
AR_INLINE F16 clamp(F16 x, F16 low, F16 high) { return vminq_f16(high, vmaxq_f16(low, x)); }
AR_INLINE F16 prelu(F16 x, F16 slope) { return vbslq_f16(vcltzq_f16(x), x * slope, x); }
AR_INLINE F16 max_number(F16 a, F16 b) { return vmaxnmq_f16(a, b); }
AR_INLINE F16 min_number(F16 a, F16 b) { return vminnmq_f16(a, b); }

struct HalfProduct : ByLane<HalfProduct, 2> {
  static constexpr int kDepth = 1;
  using Sum = F16;
  template <int Lane>
  static AR_INLINE F16 dot_lane(F16 sum, F32 x, F16 w) {
    // With the intrinsic, gcc 12 loads each lane on its own.
    asm("fmla %0.8h, %1.8h, %2.h[%c3]" : "+w"(sum) : "w"(w), "x"(x), "i"(Lane));
    return sum;
  }

  // A long sum is made of parts, which are added in float32.
  struct Total {
    F32 low, high;
    AR_INLINE void add(F16 part) {
      low += vcvt_f32_f16(vget_low_f16(part)), high += vcvt_high_f32_f16(part);
    }
    AR_INLINE F16 rounded() const { return vcvt_high_f16_f32(vcvt_f16_f32(low), high); }
  };
};

}  // namespace
}  // namespace armrun
