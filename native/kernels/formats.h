// One record for each numeric format of matrix product. A format is an inner step of simd/dot.h,
// with what the kernel around it must know. include/isa.h tells the compiler the same.
#pragma once

#include "epilogue.h"
#include "isa_table.h"

namespace armrun {
namespace {

struct FloatFormat {
  static constexpr bool kSumsIntegers = false, kOverflows = false;
  static constexpr int kUsualStage = kFloats;
};

// Sums start again after kPartBytes of a pixel's inputs, unless that is 0.
struct F32Format : FloatProduct, FloatFormat {
  static constexpr int kInputBytes = 4, kStagedBytes = 4, kRun = 1, kPartBytes = 0;
};

// 8-bit activations and int8 weights, summed in int32.
struct I8Format : ByteProduct {
  static constexpr int kInputBytes = 1, kStagedBytes = kWidensBytes ? 2 : 1, kPartBytes = 0;
  static constexpr bool kSumsIntegers = true, kOverflows = kPairsOverflow;
  static constexpr int kUsualStage = kAnyStage;
  static AR_INLINE I16 staged(const char* from) { return widen_bytes(from); }
};

template <typename Format>
constexpr bool describes(const GemmTraits& traits) {
  return traits.tile_vectors == kTileVectors && traits.depth == Format::kDepth &&
         traits.run == Format::kRun && traits.staged_bytes == Format::kStagedBytes &&
         traits.pairs_overflow == Format::kOverflows;
}

}  // namespace
}  // namespace armrun
