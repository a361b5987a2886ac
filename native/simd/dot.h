// The products that convolutions are made of, and the way from their sums back to bytes.
//
// A tile of sums has a row for each pixel and a vector for each kLanes channels. One step adds the
// products of a few inputs of each pixel. Each instruction set defines FloatProduct and
// ByteProduct:
//
//   kStepBytes, kWeightBytes    what a step reads of a pixel, and of each vector's weights
//   kDepth, kRun                the inputs in a step, and how many lie together in the weights
//   kBurst                      steps that share one load from each pixel
//   kPairsRows                  sums are kept as 2x2 blocks, until `unpair`
//   rows(vectors)               the tallest tile that stays in registers
//   add<Steps>(tile, pixels, at, weights)
//
// Depthwise kernels work on words: 32 bits with one channel's values from kWordRows input rows.
//
//   load_weights(from), dot(sum, words, weights)    one step in each lane
//   store_words(to, rows)                           a vector of each row as 4 vectors of words
//   pair_sums(a, b)                                 the sums of neighbouring lanes of a, then of b
//   narrow(values, limits)                          4 vectors to bytes: + zero point, clamped
//   requantize_plain(sums, scales, offsets)         `requantize`, where no limit needs a clamp
//   requantize_small(sums, scales, limits)          the same with any zero point, for small sums
#pragma once

#include "program.h"
#include "vector.h"

namespace armrun {
namespace {

template <typename V>
constexpr int kItemBytes = sizeof(V{}[0]);
template <typename V>
constexpr int kLanesOf = kVectorBytes / kItemBytes<V>;

struct ByteLimits {
  I16 zero_point;
  Bytes low, high;
};

// For instruction sets that broadcast an input to all lanes as they load it.
template <typename Product>
struct Broadcasting {
  static constexpr int kBurst = 1;
  static constexpr bool kPairsRows = false;

  template <int Steps, typename Sum, int Rows, int Cols>
  static AR_INLINE void add(Sum (&tile)[Rows][Cols], const char* const (&pixels)[Rows], intptr_t at,
                            const char* weights) {
    decltype(Product::load_weights(weights)) w[Cols];
    AR_UNROLL for (int c = 0; c < Cols; ++c) {
      w[c] = Product::load_weights(weights + c * Product::kWeightBytes);
    }
    AR_UNROLL for (int r = 0; r < Rows; ++r) {
      const auto x = Product::broadcast(pixels[r] + at);
      AR_UNROLL for (int c = 0; c < Cols; ++c) tile[r][c] = Product::dot(tile[r][c], x, w[c]);
    }
  }
};

template <typename Product>
struct BroadcastingFloats : Broadcasting<Product> {
  using Sum = F32;
  static constexpr int kStepBytes = 4, kWeightBytes = kVectorBytes, kDepth = 1;
  static AR_INLINE F32 load_weights(const char* from) { return load<F32>(from); }
  static AR_INLINE F32 broadcast(const char* from) { return splat<F32>(load<float>(from)); }
  static AR_INLINE F32 dot(F32 sum, F32 x, F32 w) { return fma(x, w, sum); }
};

AR_INLINE Bytes narrow(const I32 (&values)[4], const ByteLimits& limits);

AR_INLINE Bytes requantize(const I32 (&sums)[4], const F32 (&scales)[4], const ByteLimits& limits) {
  I32 values[4];
  AR_UNROLL for (int v = 0; v < 4; ++v) values[v] = round_to_int(to_float(sums[v]) * scales[v]);
  return narrow(values, limits);
}

#if defined(AR_PORTABLE) || defined(__x86_64__)
constexpr bool kAvoidsConversions = false;
constexpr auto requantize_small = requantize;
#else
constexpr bool kAvoidsConversions = true;
#endif

// On NEON, copying a register takes a turn in the vector pipes, and loading it again does not.
template <typename V>
AR_INLINE V load_anew(const void* from) {
  return kAvoidsConversions ? V(*static_cast<const volatile V*>(from)) : load<V>(from);
}

#if defined(AR_PORTABLE)
#include "dot_portable.h"
#elif defined(__x86_64__)
#include "dot_x86.h"
#else
#include "dot_neon.h"
#endif

constexpr bool kWidensBytes = kWordRows == 2;

}  // namespace
}  // namespace armrun
