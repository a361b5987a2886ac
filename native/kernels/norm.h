// Layer norm and RMS norm, which also quantize a row for the products that read it.
#pragma once

#include "dynamic_quantize.h"
#include "transformer.h"

namespace armrun {
namespace {

// The mean of (x - centre), or of its square.
template <bool Squares>
AR_INLINE float moment(const float* in, int64_t count, float centre) {
  F32 sums[4] = {};
  const auto add = [&](F32& sum, F32 x) { sum = Squares ? fma(x, x, sum) : sum + x; };
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    AR_UNROLL for (int v = 0; v < 4; ++v) add(sums[v], load<F32>(in + i + v * kLanes) - centre);
  }
  for (; i < count; i += kLanes) {
    const int rest = min<int64_t>(count - i, kLanes);
    add(sums[0], first_lanes<F32>(rest) ? load_part<F32>(in + i, 4 * rest) - centre : F32{});
  }
  return Reducer<kReduceSum, float>::lanes(sums[0] + sums[1] + (sums[2] + sums[3])) / count;
}

inline void norm(const NormParams& p, Frame& frame, Window window) {
  const int64_t count = p.count, whole = count & -kLanes;
  const float *gain = p.gain, *bias = p.bias;
  for (int64_t row = window.row_begin; row < window.row_end; ++row) {
    const float* in = at<float>(frame, p.input) + row * count;
    float* out = p.output.slot ? at<float>(frame, p.output) + row * count : (float*)frame.scratch;
    const float mean = p.centred ? moment<false>(in, count, 0) : 0;
    const float share = 1 / __builtin_sqrtf(moment<true>(in, count, mean) + p.epsilon);
    const auto scaled = [=](F32 x, int64_t i) {
      x = (x - mean) * share;
      if (gain) x *= load<F32>(gain + i);
      return bias ? x + load<F32>(bias + i) : x;
    };
    for (int64_t i = 0; i < whole; i += kLanes) store(out + i, scaled(load<F32>(in + i), i));
    if (const int rest = 4 * (count - whole)) {
      store_part(out + whole, scaled(load_part<F32>(in + whole, rest), whole), rest);
    }
    if (p.quantize.output.slot) quantize_row(p.quantize, frame, row, out);
  }
}

}  // namespace
}  // namespace armrun
