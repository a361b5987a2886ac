// The operations of dot.h for NEON: plain, with dot products, and with i8mm.
#pragma once

// ARMv7 has half the registers, so its tiles are shorter. They are as wide, so that it runs the
// programs that are compiled for AArch64's plain NEON.
constexpr bool kIsArmv7 = sizeof(void*) == 4;
constexpr int kTileVectors = 4, kWordRows = 4;
constexpr int kDepthwisePixels = kIsArmv7 ? 2 : 5, kFloatDepthwisePixels = kIsArmv7 ? 3 : 7;

// A vector that starts with one T. The other lanes are not to be used.
template <typename T>
AR_INLINE Vector<T> load_first(const char* from) {
#if defined(__clang__) || defined(__arm__)
  return Vector<T>{load<T>(from)};
#else
  Vector<T> x;  // the empty assembly saves the move with which gcc would clear those lanes
  asm("" : "=w"(x) : "0"(load<T>(from)));
  return x;
#endif
}

// Multiplies by lane, so one load from a pixel serves as many steps as it has lanes.
template <typename Product, int LaneBytes = 4>
struct ByLane {
  static constexpr int kStepBytes = LaneBytes, kWeightBytes = 16, kBurst = 16 / LaneBytes;
  static constexpr bool kPairsRows = false;
  static constexpr int rows(int vectors) {
    return kIsArmv7 ? 6 - vectors : vectors == 4 ? 5 : vectors == 3 ? 6 : 8;
  }

  template <int Steps, typename Sum, int Rows, int Cols>
  static AR_INLINE void add(Sum (&tile)[Rows][Cols], const char* const (&pixels)[Rows], intptr_t at,
                            const char* weights) {
    F32 x[Rows];
    AR_UNROLL for (int r = 0; r < Rows; ++r) {
      if constexpr (Steps == kBurst) {
        x[r] = load<F32>(pixels[r] + at);
      } else if constexpr (LaneBytes == 2) {
        x[r] = (F32)vld1q_dup_s16((const int16_t*)(pixels[r] + at));
      } else {
        x[r] = load_first<float>(pixels[r] + at);
      }
    }
    add_lanes<0, Steps>(tile, x, weights);
  }

  template <int Lane, int Steps, typename Sum, int Rows, int Cols>
  static AR_INLINE void add_lanes(Sum (&tile)[Rows][Cols], const F32 (&x)[Rows],
                                  const char* weights) {
    Sum w[Cols];
    AR_UNROLL for (int c = 0; c < Cols; ++c) w[c] = load<Sum>(weights + (Lane * Cols + c) * 16);
    AR_UNROLL for (int c = 0; c < Cols; ++c) {
      AR_UNROLL for (int r = 0; r < Rows; ++r) {
        tile[r][c] = Product::template dot_lane<Lane>(tile[r][c], x[r], w[c]);
      }
    }
    if constexpr (Lane + 1 < Steps) add_lanes<Lane + 1, Steps>(tile, x, weights);
  }
};

struct FloatProduct : ByLane<FloatProduct> {
  static constexpr int kDepth = 1;
  using Sum = F32;
  template <int Lane>
  static AR_INLINE F32 dot_lane(F32 sum, F32 x, F32 w) {
#if defined(__arm__)  // which multiplies by lane only without fusing
    return vmlaq_lane_f32(sum, w, Lane < 2 ? vget_low_f32(x) : vget_high_f32(x), Lane % 2);
#else
    return vfmaq_laneq_f32(sum, w, x, Lane);
#endif
  }
};

#if defined(__ARM_FEATURE_DOTPROD)
constexpr bool kPairsOverflow = false;

struct DotProducts {
  using Sum = I32;
  static AR_INLINE I32 load_weights(const char* from) { return load<I32>(from); }
  static AR_INLINE I32 dot(I32 sum, I32 x, I32 w) { return vdotq_s32(sum, (I8)x, (I8)w); }
};
#endif

#if defined(__ARM_FEATURE_MATMUL_INT8)
// SMMLA and BFMMLA multiply 2 pixels by 2 channels, 8 bytes deep. Rows r and r + 1 of a tile hold
// both pixels' sums, for the first two and for the last two channels of each vector.
template <typename Product>
struct ByPairs {
  static constexpr int kStepBytes = 8, kWeightBytes = 32, kBurst = 1;
  static constexpr bool kPairsRows = true;
  static constexpr int rows(int vectors) { return vectors == 4 ? 6 : 8; }

  template <typename Sum>
  static AR_INLINE void unpair(Sum& first, Sum& second) {
    const I64 a = (I64)first, b = (I64)second;
    first = (Sum)vzip1q_s64(a, b), second = (Sum)vzip2q_s64(a, b);
  }

  template <int Steps, typename Sum, int Rows, int Cols>
  static AR_INLINE void add(Sum (&tile)[Rows][Cols], const char* const (&pixels)[Rows], intptr_t at,
                            const char* weights) {
    I8 x[Rows / 2];
    AR_UNROLL for (int r = 0; r < Rows; r += 2) {
      x[r / 2] = (I8)vzip1q_s64((I64)load_first<double>(pixels[r] + at),
                                (I64)load_first<double>(pixels[r + 1] + at));
    }
    AR_UNROLL for (int c = 0; c < Cols; ++c) {
      const I8 w[2] = {load<I8>(weights + 32 * c), load<I8>(weights + 32 * c + 16)};
      AR_UNROLL for (int r = 0; r < Rows; ++r) {
        tile[r][c] = Product::dot_pairs(tile[r][c], x[r / 2], w[r % 2]);
      }
    }
  }
};

struct ByteProduct : ByPairs<ByteProduct>, DotProducts {
  static constexpr int kDepth = 8, kRun = 8;
  static AR_INLINE I32 dot_pairs(I32 sums, I8 x, I8 w) { return vmmlaq_s32(sums, x, w); }
};
#elif defined(__ARM_FEATURE_DOTPROD)
struct ByteProduct : ByLane<ByteProduct>, DotProducts {
  static constexpr int kDepth = 4, kRun = 4;
  template <int Lane>
  static AR_INLINE I32 dot_lane(I32 sum, F32 x, I32 w) {
    return vdotq_laneq_s32(sum, (I8)w, (I8)x, Lane);
  }
};
#else
// A vector has each channel's first two values in its low half, and the other two in its high half.
// Two products share 16 bits, which holds unless both weights are -128.
constexpr bool kPairsOverflow = true;

struct ByteProduct : Broadcasting<ByteProduct> {
  using Sum = I32;
  struct Halves {
    int8x8_t low;
    I8 high;
  };
  static constexpr int kStepBytes = 4, kWeightBytes = 16, kDepth = 4, kRun = 2;
  static constexpr int rows(int vectors) { return kIsArmv7 ? 6 - vectors : vectors == 4 ? 5 : 6; }
  static AR_INLINE I8 load_weights(const char* from) { return load<I8>(from); }
  static AR_INLINE Halves broadcast(const char* from) {
    return {(int8x8_t)vdup_n_s16(load<int16_t>(from)), (I8)vdupq_n_s16(load<int16_t>(from + 2))};
  }
  static AR_INLINE I32 dot(I32 sum, Halves x, I8 w) {
    return vpadalq_s16(sum, vmlal_high_s8(vmull_s8(x.low, vget_low_s8(w)), x.high, w));
  }
  static AR_INLINE I32 dot(I32 sum, I32 x, I8 w) {
    return dot(sum, {vget_low_s8((I8)x), (I8)x}, w);
  }
};
#endif

AR_INLINE void store_words(char* to, const Bytes (&rows)[4]) {
  const I8 upper[2] = {vzip1q_s8(rows[0], rows[1]), vzip2q_s8(rows[0], rows[1])};
  const I8 lower[2] = {vzip1q_s8(rows[2], rows[3]), vzip2q_s8(rows[2], rows[3])};
  AR_UNROLL for (int half = 0; half < 2; ++half, to += 2 * kVectorBytes) {
    if constexpr (ByteProduct::kRun == 2) {
      store(to, vzip1q_s64((I64)upper[half], (I64)lower[half]));
      store(to + kVectorBytes, vzip2q_s64((I64)upper[half], (I64)lower[half]));
    } else {
      const int16x8x2_t both = {{(I16)upper[half], (I16)lower[half]}};
      vst2q_s16((int16_t*)to, both);
    }
  }
}

AR_INLINE I16 widen_bytes(const char* from) { return vmovl_s8(load<int8x8_t>(from)); }
AR_INLINE I32 pair_sums(I32 a, I32 b) { return vpaddq_s32(a, b); }

AR_INLINE Bytes narrow(const I32 (&values)[4], const ByteLimits& limits) {
  I16 halves[2];
  AR_UNROLL for (int h = 0; h < 2; ++h) {
    const I16 both = vqmovn_high_s32(vqmovn_s32(values[2 * h]), values[2 * h + 1]);
    halves[h] = vqaddq_s16(both, limits.zero_point);
  }
  const I8 bytes = vqmovn_high_s16(vqmovn_s16(halves[0]), halves[1]);
  return vminq_s8(vmaxq_s8(bytes, limits.low), limits.high);
}

// Conversions run on one pipe at half rate. Near this number a float's bits count in whole numbers,
// so adding it rounds to an integer, and either pipe does that.
constexpr int32_t kRoundingBits = 0x4b400000;  // 1.5 * 2^23

// The bias has brought in kRoundingBits, so that a sum within 2^22 reads as that float + sum.
// Results must fit int16, with the zero point, and the limits must be those of a byte.
AR_INLINE Bytes requantize_small(const I32 (&sums)[4], const F32 (&scales)[4],
                                 const ByteLimits& limits) {
  const F32 magic = (F32)splat<I32>(kRoundingBits);
  I16 x[4];
  AR_UNROLL for (int v = 0; v < 4; ++v) x[v] = (I16)(((F32)sums[v] - magic) * scales[v] + magic);
  const I16 first = vuzp1q_s16(x[0], x[1]) + limits.zero_point;
  const I16 second = vuzp1q_s16(x[2], x[3]) + limits.zero_point;
  return vqmovn_high_s16(vqmovn_s16(first), second);
}

// The bias has brought in the bits of 2^23, so that a sum from 0 to 2^23 reads as the float
// 2^23 + sum. Each offset is -2^23 * scale, and the fused product is then exactly sum * scale. A
// negative sum comes out wrong but negative, and is clamped. Results must fit int16.
AR_INLINE Bytes requantize_plain(const I32 (&sums)[4], const F32 (&scales)[4],
                                 const float* const (&offsets)[4]) {
  const F32 magic = (F32)splat<I32>(kRoundingBits - 128);
  I16 x[4];
  AR_UNROLL for (int v = 0; v < 4; ++v) {
    x[v] = (I16)(fma((F32)sums[v], scales[v], load_anew<F32>(offsets[v])) + magic);
  }
  return vqmovn_high_s16(vqmovn_s16(vuzp1q_s16(x[0], x[1])), vuzp1q_s16(x[2], x[3]));
}
