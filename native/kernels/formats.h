// One record for each numeric format of matrix product. A format is an inner step of simd/dot.h,
// with what the kernel around it must know. include/isa.h tells the compiler the same.
#pragma once

#include "epilogue.h"

namespace armrun {
namespace {

struct F32Format : FloatProduct {
  static constexpr int kInputBytes = 4, kStagedBytes = 4, kRun = 1;
  static constexpr bool kSumsIntegers = false, kOverflows = false;
  static constexpr int kUsualStage = kFloats;
};

// 8-bit activations and int8 weights, summed in int32.
struct I8Format : ByteProduct {
  static constexpr int kInputBytes = 1, kStagedBytes = kWidensBytes ? 2 : 1;
  static constexpr bool kSumsIntegers = true, kOverflows = kPairsOverflow;
  static constexpr int kUsualStage = kAnyStage;
};

}  // namespace
}  // namespace armrun
