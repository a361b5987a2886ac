// Makes pixels of planes. A window's rows are the output's.
//
// Scratch holds a line for each plane, with one byte for each output pixel, and then a line for
// each channel that the matrix gives.
#pragma once

#include "images.h"
#include "kernel.h"
#include "plane.h"

namespace armrun {
namespace {

// Compilers know the shuffles for this loop.
template <int Step, int Repeat>
AR_NOINLINE void spread(uint8_t* __restrict to, const uint8_t* __restrict from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    AR_UNROLL for (int r = 0; r < Repeat; ++r) to[i * Repeat + r] = from[i * Step];
  }
}

inline void fetch_line(uint8_t* to, const uint8_t* from, const WeavePlane& plane, int64_t width) {
  using Spread = void (*)(uint8_t*, const uint8_t*, int64_t);
  static constexpr Spread kSpread[2][4] = {
      {spread<1, 1>, spread<2, 1>, spread<3, 1>, spread<4, 1>},
      {spread<1, 2>, spread<2, 2>, spread<3, 2>, spread<4, 2>}};
  const int32_t* offsets = plane.offsets;
  if (!offsets) {
    const int shift = plane.column_shift;
    return kSpread[shift][plane.column_bytes - 1](to, from, width >> shift);
  }
  int64_t i = 0;
  for (; i + 8 <= width; i += 8) {
    AR_UNROLL for (int j = 0; j < 8; ++j) to[i + j] = from[offsets[i + j]];
  }
  for (; i < width; ++i) to[i] = from[offsets[i]];
}

template <int Planes>
void mix_lines(const WeaveParams& p, const uint8_t* in, uint8_t* out) {
  // `saturate_quad` gives the signed bytes of some architectures.
  constexpr int kFlip = Byte(-1) < 0 ? 128 : 0;
  const int64_t line = p.line_bytes, width = p.width, channels = p.channels;
  const float* matrix = p.matrix;
  for (int64_t i = 0; i < width; i += kVectorBytes) {
    F32 values[Planes][4];
    AR_UNROLL for (int k = 0; k < Planes; ++k) {
      const Quad x = load_quad(in + k * line + i);
      AR_UNROLL for (int j = 0; j < 4; ++j) values[k][j] = to_float(x.part[j]);
    }
    for (int64_t c = 0; c < channels; ++c) {
      const float* weights = matrix + c * (Planes + 1);
      Quad x;
      AR_UNROLL for (int j = 0; j < 4; ++j) {
        F32 sum = splat<F32>(weights[Planes] - kFlip);
        AR_UNROLL for (int k = 0; k < Planes; ++k) {
          sum = fma(values[k][j], splat<F32>(weights[k]), sum);
        }
        x.part[j] = round_to_int(sum);
      }
      store(out + c * line + i, (U8)saturate_quad(x) ^ kFlip);
    }
  }
}

inline void weave(const WeaveParams& p, Frame& frame, Window window) {
  using Mixer = void (*)(const WeaveParams&, const uint8_t*, uint8_t*);
  using Joiner = void (*)(uint8_t*, const uint8_t*, int64_t, int64_t);
  static constexpr Mixer kMix[] = {mix_lines<1>, mix_lines<2>, mix_lines<3>, mix_lines<4>};
  static constexpr Joiner kJoin[] = {interleave<uint8_t, 1>, interleave<uint8_t, 2>,
                                     interleave<uint8_t, 3>, interleave<uint8_t, 4>};
  uint8_t* fetched = (uint8_t*)frame.scratch;
  uint8_t* mixed = p.matrix ? fetched + p.plane_count * p.line_bytes : fetched;
  int64_t held[4] = {-1, -1, -1, -1};
  for (int64_t row = window.row_begin; row < window.row_end; ++row) {
    for (int k = 0; k < p.plane_count; ++k) {
      const WeavePlane& plane = p.planes[k];
      const int64_t wanted = (p.rows ? p.rows[row] : row) >> plane.row_shift;
      if (wanted == held[k]) continue;
      const uint8_t* from = at<uint8_t>(frame, plane.start) + wanted * plane.row_bytes;
      fetch_line(fetched + k * p.line_bytes, from, plane, p.width);
      held[k] = wanted;
    }
    if (p.matrix) kMix[p.plane_count - 1](p, fetched, mixed);
    uint8_t* out = at<uint8_t>(frame, p.output) + row * p.width * p.channels;
    kJoin[p.channels - 1](out, mixed, p.line_bytes, p.width);
  }
}

}  // namespace
}  // namespace armrun
