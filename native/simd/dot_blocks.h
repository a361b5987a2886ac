// The products of block-quantized weights. They are products as in dot.h, but on every instruction
// set a step takes 4 bytes of a row as they are, and a vector of weights has 4 for each channel.
//
//   QuadProduct, NibbleProduct    for weights of 8 bits, and for those that `unpack` gives
//   kMaxDepth, widen(sum)         how many inputs a Sum can take, and its int32 form
//   unpack(bytes, low, high)      the two halves of each byte as int8, times kGain
#pragma once

#include "dot.h"

namespace armrun {
namespace {

template <typename Product>
struct Quads : Broadcasting<Product> {
  static constexpr int kStepBytes = 4, kWeightBytes = kVectorBytes;
  static constexpr int rows(int vectors) { return FloatProduct::rows(vectors); }
  static AR_INLINE I8 load_weights(const char* from) { return load<I8>(from); }
  static AR_INLINE I32 broadcast(const char* from) { return splat<I32>(load<int32_t>(from)); }
};

// With 32-bit sums, a half of a byte is used where it lies: as 16 times its value.
struct WideSums {
  using Sum = I32;
  static constexpr int kMaxDepth = 1 << 15, kGain = 16;
  static AR_INLINE I32 widen(I32 sum) { return sum; }
  static AR_INLINE void unpack(U8 bytes, I8& low, I8& high) {
    low = (I8)(bytes << 4), high = (I8)(bytes & 0xf0);
  }
};

#if defined(__ARM_FEATURE_DOTPROD) && !defined(AR_PORTABLE)
struct QuadProduct : ByLane<QuadProduct>, WideSums {
  template <int Lane>
  static AR_INLINE I32 dot_lane(I32 sum, F32 x, I32 w) {
    return vdotq_laneq_s32(sum, (I8)w, (I8)x, Lane);
  }
};
using NibbleProduct = QuadProduct;

#elif (defined(__AVX512VNNI__) || defined(__AVXVNNI__)) && !defined(AR_PORTABLE)
struct QuadProduct : Quads<QuadProduct>, WideSums {
  static AR_INLINE I32 dot(I32 sum, I32 x, I8 w) { return ByteProduct::dot(sum, x, (I32)w); }
};
using NibbleProduct = QuadProduct;

#else
struct QuadProduct : Quads<QuadProduct>, WideSums {
  // Each product fits 16 bits: those of the even bytes, and then those of the odd ones.
  static AR_INLINE I32 dot(I32 sum, I32 x, I8 w) {
    AR_UNROLL for (int shift = 8; shift >= 0; shift -= 8) {
      const U16 raised = (U16)x << shift;
      const I16 input = Byte(-1) > 0 ? (I16)(raised >> 8) : (I16)raised >> 8;
      const I32 products = (I32)(input * ((I16)((U16)w << shift) >> 8));
      sum += ((I32)((U32)products << 16) >> 16) + (products >> 16);
    }
    return sum;
  }
};

#if defined(AR_PORTABLE)
using NibbleProduct = QuadProduct;
#elif defined(__x86_64__)
// Weights this small cannot saturate the 8-bit multiply-add, and 16 products of 255 * 8 fit int16.
struct NibbleProduct : Quads<NibbleProduct> {
  using Sum = I16;
  static constexpr int kMaxDepth = 32, kGain = 1;
  static AR_INLINE I16 dot(I16 sum, I32 x, I8 w) {
    I16 products;
    asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(x), "v"(w));
    return sum;
  }
  static AR_INLINE I32 widen(I16 sum) {
    I32 wide;  // with the intrinsic's cast, gcc 12 keeps each sum twice and spills
    asm("vpmaddwd %2, %1, %0" : "=v"(wide) : "v"(sum), "v"(splat<I16>(int16_t{1})));
    return wide;
  }
  static AR_INLINE void unpack(U8 bytes, I8& low, I8& high) {
    low = (I8)((bytes & 15) ^ 8) - 8, high = (I8)(((U8)((U16)bytes >> 4) & 15) ^ 8) - 8;
  }
};
#else
// A vector of 16-bit sums for each half of the channels. 16 products of 128 * 8 fit one.
struct NibbleProduct : Quads<NibbleProduct> {
  struct Sum {
    I16 low, high;
  };
  static constexpr int kMaxDepth = 64, kGain = 1;
  static constexpr int rows(int) { return kIsArmv7 ? 1 : 3; }
  static AR_INLINE Sum dot(Sum sum, I32 x, I8 w) {
    return {vmlal_s8(sum.low, vget_low_s8((I8)x), vget_low_s8(w)),
            vmlal_high_s8(sum.high, (I8)x, w)};
  }
  static AR_INLINE I32 widen(Sum sum) {
    return vpaddq_s32(vpaddlq_s16(sum.low), vpaddlq_s16(sum.high));
  }
  static AR_INLINE void unpack(U8 bytes, I8& low, I8& high) {
    low = (I8)(bytes << 4) >> 4, high = (I8)bytes >> 4;
  }
};
#endif
#endif

}  // namespace
}  // namespace armrun
