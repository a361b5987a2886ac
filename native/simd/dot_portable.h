// The operations of dot.h without intrinsics. Bytes are widened to int16, which holds a product.
#pragma once

constexpr int kTileVectors = 2, kWordRows = 2, kDepthwisePixels = 2, kFloatDepthwisePixels = 2;
constexpr bool kPairsOverflow = false;

struct FloatProduct : BroadcastingFloats<FloatProduct> {
  static constexpr int rows(int) { return 4; }
};

AR_INLINE I16 widen_bytes(const char* from) {
  return __builtin_convertvector(load<Vector<Byte, 8>>(from), I16);
}

struct ByteProduct : Broadcasting<ByteProduct> {
  using Sum = I32;
  static constexpr int kStepBytes = 4, kWeightBytes = 8, kDepth = 2, kRun = 2;
  static constexpr int rows(int) { return 4; }
  static AR_INLINE I16 load_weights(const char* from) {
    return __builtin_convertvector(load<Vector<int8_t, 8>>(from), I16);
  }
  static AR_INLINE I32 broadcast(const char* from) { return splat<I32>(load<int32_t>(from)); }
  static AR_INLINE I32 dot(I32 sum, I32 x, I16 w) {
    const I32 products = (I32)((I16)x * w);
    return sum + ((I32)((U32)products << 16) >> 16) + (products >> 16);
  }
};

AR_INLINE void store_words(char* to, const Bytes (&rows)[2]) {
  int16_t pairs[kVectorBytes][2];
  for (int i = 0; i < kVectorBytes; ++i) pairs[i][0] = rows[0][i], pairs[i][1] = rows[1][i];
  AR_UNROLL for (int v = 0; v < 4; ++v) store(to + v * kVectorBytes, load<I32>(pairs[v * kLanes]));
}

AR_INLINE I32 pair_sums(I32 a, I32 b) {
  return I32{a[0], a[2], b[0], b[2]} + I32{a[1], a[3], b[1], b[3]};
}

AR_INLINE Bytes narrow(const I32 (&values)[4], const ByteLimits& limits) {
  const int32_t zero = limits.zero_point[0];
  const I32 low = splat<I32>(limits.low[0] - zero), high = splat<I32>(limits.high[0] - zero);
  Quad x;
  AR_UNROLL for (int v = 0; v < 4; ++v) x.part[v] = clamp(values[v], low, high) + zero;
  return (Bytes)low_bytes(x);
}

AR_INLINE Bytes requantize_plain(const I32 (&sums)[4], const F32 (&scales)[4],
                                 const float* const (&)[4]) {
  constexpr Byte kLowest = Byte(-1) > 0 ? 0 : -128;
  const Bytes low = splat<Bytes>(kLowest);
  return requantize(sums, scales, {splat<I16>(int16_t{kLowest}), low, ~low});
}
