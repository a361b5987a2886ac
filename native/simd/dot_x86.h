// The operations of dot.h for AVX2, AVX-512 and VNNI. Unpacks and packs work within 128-bit lanes,
// so one permutation of words stands before the former and after the latter.
#pragma once

#if defined(__AVX512F__)
constexpr int kTileVectors = 4, kDepthwisePixels = 5, kFloatDepthwisePixels = 7;
constexpr int tile_rows(int vectors) { return vectors == 4 ? 6 : 8; }

AR_INLINE Integers deal_words(Integers x) { return gather_words(x); }

AR_INLINE I32 pair_sums(I32 a, I32 b) {
  const I32 even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
  return (I32)_mm512_permutex2var_epi32((Integers)a, (Integers)even, (Integers)b) +
         (I32)_mm512_permutex2var_epi32((Integers)a, (Integers)(even + 1), (Integers)b);
}
#else
constexpr int kTileVectors = 2, kDepthwisePixels = 3, kFloatDepthwisePixels = 4;
constexpr int tile_rows(int vectors) { return vectors == 2 ? 6 : 8; }

AR_INLINE Integers deal_words(Integers x) {
  return _mm256_permutevar8x32_epi32(x, (Integers)I32{0, 2, 4, 6, 1, 3, 5, 7});
}

AR_INLINE I32 pair_sums(I32 a, I32 b) {
  return (I32)gather_pairs(_mm256_hadd_epi32((Integers)a, (Integers)b));
}
#endif

constexpr bool kPairsOverflow = false;

struct FloatProduct : BroadcastingFloats<FloatProduct> {
  static constexpr int rows(int vectors) { return tile_rows(vectors); }
};

AR_INLINE I16 widen_bytes(const char* from) { return (I16)load_words((const uint8_t*)from); }

// The two `dot`s are in assembly because gcc 12 copies and spills the sums around the intrinsics.
struct ByteProduct : Broadcasting<ByteProduct> {
  using Sum = I32;
  static constexpr int rows(int vectors) { return tile_rows(vectors); }
  static AR_INLINE I32 broadcast(const char* from) { return splat<I32>(load<int32_t>(from)); }
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
  static constexpr int kStepBytes = 4, kWeightBytes = kVectorBytes, kDepth = 4, kRun = 4;
  static AR_INLINE I32 load_weights(const char* from) { return load<I32>(from); }
  static AR_INLINE I32 dot(I32 sum, I32 x, I32 w) {
#if defined(__AVX512VNNI__)
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
#else
    // With 16 registers, a depthwise tile leaves some of its weights in memory.
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(x), "xm"(w));
#endif
    return sum;
  }
#else
  // Bytes are widened to int16, since the 8-bit multiply-add saturates.
  static constexpr int kStepBytes = 4, kWeightBytes = kVectorBytes / 2, kDepth = 2, kRun = 2;
  static AR_INLINE I32 load_weights(const char* from) {
    return (I32)AR_MM(cvtepi8_epi16)(load_half(from));
  }
  static AR_INLINE I32 dot(I32 sum, I32 x, I32 w) {
    I32 products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(x), "v"(w));
    return sum;
  }
#endif
};

constexpr int kWordRows = ByteProduct::kDepth;

AR_INLINE void store_words(char* to, const Bytes (&rows)[kWordRows]) {
  // Without VNNI, rows of zeros between the two make the high bytes of int16.
  Integers x[4] = {};
  AR_UNROLL for (int r = 0; r < kWordRows; ++r) x[r * 4 / kWordRows] =
      deal_words((Integers)rows[r]);
  const Integers upper[2] = {AR_MM(unpacklo_epi8)(x[0], x[1]), AR_MM(unpackhi_epi8)(x[0], x[1])};
  const Integers lower[2] = {AR_MM(unpacklo_epi8)(x[2], x[3]), AR_MM(unpackhi_epi8)(x[2], x[3])};
  AR_UNROLL for (int half = 0; half < 2; ++half, to += 2 * kVectorBytes) {
    store(to, (I32)AR_MM(unpacklo_epi16)(upper[half], lower[half]));
    store(to + kVectorBytes, (I32)AR_MM(unpackhi_epi16)(upper[half], lower[half]));
  }
}

AR_INLINE Bytes narrow(const I32 (&values)[4], const ByteLimits& limits) {
  const auto zero = (Integers)limits.zero_point;
  const Integers first = AR_MM(adds_epi16)(pack_words(values[0], values[1]), zero);
  const Integers second = AR_MM(adds_epi16)(pack_words(values[2], values[3]), zero);
  const Integers bytes = AR_MM(max_epu8)(AR_MM(packus_epi16)(first, second), (Integers)limits.low);
  return (Bytes)gather_words(AR_MM(min_epu8)(bytes, (Integers)limits.high));
}

AR_INLINE Bytes requantize_plain(const I32 (&sums)[4], const F32 (&scales)[4],
                                 const float* const (&)[4]) {
  Quad x;
  AR_UNROLL for (int v = 0; v < 4; ++v) x.part[v] = round_to_int(to_float(sums[v]) * scales[v]);
  return saturate_quad(x);
}
