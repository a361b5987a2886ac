// Quantizes float rows by their own ranges, as `quantize_rows` in quant/rounding.py does.
// A window's rows are those rows.
#pragma once

#include "kernel.h"
#include "reduction_loops.h"

namespace armrun {
namespace {

// A row's steps are zero + x * gain, rounded, and no lower than `least`.
struct Range {
  float scale, gain, zero, least;
};

AR_INLINE Range range_of(const float* in, int64_t count, bool symmetric) {
  F32 lows[4] = {}, highs[4] = {};
  const auto take = [&](int i, F32 x) { lows[i] = min(x, lows[i]), highs[i] = max(x, highs[i]); };
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    AR_UNROLL for (int v = 0; v < 4; ++v) take(v, load<F32>(in + i + v * kLanes));
  }
  for (; i < count; i += kLanes) take(0, load_part<F32>(in + i, 4 * min<int>(count - i, kLanes)));
  const float low =
      Reducer<kReduceMin, float>::lanes(min(min(lows[0], lows[1]), min(lows[2], lows[3])));
  const float high =
      Reducer<kReduceMax, float>::lanes(max(max(highs[0], highs[1]), max(highs[2], highs[3])));
  if (symmetric) {
    const float peak = low == high ? 127 : max(-low, high);
    return {peak / 127, 127 / peak, 0, -127};
  }
  const double scale = low == high ? 1 : (double(high) - low) / 255;
  // The zero point is -128 + shift, rounded away from zero. An infinite input gives no shift.
  const double shift = -low / scale, zero = shift == shift ? clamp(shift - 128, -128.0, 127.0) : 0;
  return {float(scale), 1 / float(scale), float(int(zero + (zero < 0 ? -0.5 : 0.5))), -128};
}

AR_INLINE void quantize_row(const DynamicQuantizeParams& p, Frame& frame, int64_t row,
                            const float* in) {
  const int64_t count = p.count;
  Byte* out = at<Byte>(frame, p.output) + row * count;
  const Range range = range_of(in, count, p.symmetric);
  at<float>(frame, p.scales)[row] = range.scale;
  constexpr int kOffset = Byte(-1) > 0 ? 128 : 0;
  at<int32_t>(frame, p.zeros)[row] = int32_t(range.zero) + kOffset;
  const auto steps = [=](F32 x) {
    const F32 real =
        min(max(range.zero + x * range.gain, splat<F32>(range.least)), splat<F32>(127.f));
    // With the float just below a half, truncating rounds halves away from zero.
    return __builtin_convertvector(real + with_sign(splat<F32>(0.49999997f), real), I32) + kOffset;
  };
  for (int64_t i = 0; i < count; i += kVectorBytes) {
    Quad x;
    if (i + kVectorBytes <= count) {
      AR_UNROLL for (int k = 0; k < 4; ++k) x.part[k] = steps(load<F32>(in + i + k * kLanes));
      store(out + i, saturate_quad(x));
      continue;
    }
    AR_UNROLL for (int k = 0; k < 4; ++k) {
      const int64_t start = min(i + k * kLanes, count);
      x.part[k] = steps(load_part<F32>(in + start, 4 * min<int>(count - start, kLanes)));
    }
    store_part(out + i, saturate_quad(x), count - i);
  }
}

inline void dynamic_quantize(const DynamicQuantizeParams& p, Frame& frame, Window window) {
  for (int64_t row = window.row_begin; row < window.row_end; ++row) {
    quantize_row(p, frame, row, at<float>(frame, p.input) + row * p.count);
  }
}

}  // namespace
}  // namespace armrun
