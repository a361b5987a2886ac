// Products of bfloat16 that are summed in float32. `staged` rounds a vector of floats to nearest.
#pragma once

#include "dot.h"

namespace armrun {
namespace {

#if defined(__x86_64__)
struct BfloatProduct : Broadcasting<BfloatProduct> {
  using Sum = F32;
  static constexpr int kStepBytes = 4, kWeightBytes = kVectorBytes, kDepth = 2;
  static constexpr int rows(int vectors) { return tile_rows(vectors); }
  static AR_INLINE auto staged(const char* from) { return _mm512_cvtneps_pbh(load<F32>(from)); }
  static AR_INLINE I32 load_weights(const char* from) { return load<I32>(from); }
  static AR_INLINE I32 broadcast(const char* from) { return splat<I32>(load<int32_t>(from)); }
  static AR_INLINE F32 dot(F32 sum, I32 x, I32 w) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));  // as for bytes in dot_x86.h
    return sum;
  }
};
#else
struct BfloatProduct : ByPairs<BfloatProduct> {
  using Sum = F32;
  static constexpr int kDepth = 4;
  static AR_INLINE auto staged(const char* from) { return vcvt_bf16_f32(load<F32>(from)); }
  static AR_INLINE F32 dot_pairs(F32 sums, I8 x, I8 w) {
    return vbfmmlaq_f32(sums, vreinterpretq_bf16_s8(x), vreinterpretq_bf16_s8(w));
  }
};
#endif

}  // namespace
}  // namespace armrun
