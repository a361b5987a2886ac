// Pooling. A window's rows are the output's, image after image.
//
// The input rows under an output row are first folded into one line of scratch, at full vector
// width whatever the channels, and then that line is folded under each output pixel.
#pragma once

#include "kernel.h"
#include "reduction_loops.h"

namespace armrun {
namespace {

// The taps of one output that lie inside the image.
struct Covered {
  int64_t first, count;
};

AR_INLINE Covered covered(const PoolAxis& axis, int64_t output) {
  const int64_t start = output * axis.stride - axis.before, step = axis.dilation;
  if (start >= 0 && start + (axis.size - 1) * step < axis.inputs) return {start, axis.size};
  const int64_t skipped = start < 0 ? (step - 1 - start) / step : 0;
  const int64_t count = min((axis.inputs - start + step - 1) / step, axis.size) - skipped;
  return count > 0 ? Covered{start + skipped * step, count} : Covered{};
}

template <int Kind, typename T>
AR_NOINLINE void pool_with(const PoolParams& params, Frame& frame, Window window) {
  using Result = typename Reducer<Kind, T>::Result;
  const PoolParams p = params;
  const int64_t channels = p.channels, line_size = p.x.inputs * channels;
  const int64_t last_inside = p.x.inputs + p.x.before - (p.x.size - 1) * p.x.dilation;
  Result* line = (Result*)frame.scratch;
  for (int64_t row = window.row_begin; row < window.row_end; ++row) {
    const Covered down = covered(p.y, row % p.y.outputs);
    const T* in = at<T>(frame, p.input) + (row / p.y.outputs * p.y.inputs + down.first) * line_size;
    Reducer<Kind, T>::across(line, in, down.count, p.y.dilation * line_size, line_size);
    Result* out = at<Result>(frame, p.output) + row * p.x.outputs * channels;
    for (int64_t x = 0; x < p.x.outputs;) {
      const Covered taps = covered(p.x, x);
      // With a stride of 1, all the whole windows are one run.
      const bool is_whole = taps.count == p.x.size;
      const int64_t pixels = is_whole && p.x.stride == 1 ? min(last_inside, p.x.outputs) - x : 1;
      const int64_t width = pixels * channels;
      Reducer<Kind, Result>::across(out, line + taps.first * channels, taps.count,
                                    p.x.dilation * channels, width);
      if (Kind == kReduceMax && p.has_fill && !(is_whole && down.count == p.y.size)) {
        for (int64_t i = 0; i < width; ++i) out[i] = max(out[i], Result(p.fill));
      }
      x += pixels, out += width;
    }
  }
}

inline void pool(const PoolParams& p, Frame& frame, Window window) {
  with_pixel(p.element, [&](auto zero) {
    using T = decltype(zero);
    (p.kind == kReduceMax ? pool_with<kReduceMax, T> : pool_with<kReduceSum, T>)(p, frame, window);
  });
}

}  // namespace
}  // namespace armrun
