// Makes pixels of planes. A window's rows are the output's.
//
// Scratch holds a line for each plane, with one byte for each sample, and then a line for each
// channel that the matrix gives. A bilinear output has two samples side by side for each column.
// After those lines come two rows that are already blended along x, in 32-bit lanes.
#pragma once

#include "images.h"
#include "kernel.h"
#include "plane.h"

namespace armrun {
namespace {

constexpr int kSampleBits = 11;  // as in ir/image_primitives.py

// Compilers know the shuffles for this loop.
template <int Step, int Repeat>
AR_NOINLINE void spread(uint8_t* __restrict to, const uint8_t* __restrict from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    AR_UNROLL for (int r = 0; r < Repeat; ++r) to[i * Repeat + r] = from[i * Step];
  }
}

// Sampling skips rows, which the hardware does not foresee, so it prefetches the row `ahead`.
inline void fetch_line(uint8_t* to, const uint8_t* from, const uint8_t* ahead,
                       const SourcePlane& plane, int64_t width) {
  using Spread = void (*)(uint8_t*, const uint8_t*, int64_t);
  static constexpr Spread kSpread[2][4] = {
      {spread<1, 1>, spread<2, 1>, spread<3, 1>, spread<4, 1>},
      {spread<1, 2>, spread<2, 2>, spread<3, 2>, spread<4, 2>}};
  if (!plane.runs) {
    const int shift = plane.column_shift;
    return kSpread[shift][plane.column_bytes - 1](to, from, width >> shift);
  }
  using Run = Vector<uint8_t, 16>;
  const PlaneRun *run = plane.runs, *end = run + plane.run_count;
  if (plane.run_bytes < 16) {
    const U8 row = load_part<U8>(from + run->source, plane.run_bytes);
    for (; run < end; ++run)
      store(to + run->target, picked(load<Run>(&row), load<Run>(run->picks)));
  }
  const auto move = [&](const PlaneRun& each) AR_INLINE_LAMBDA {
    store(to + each.target, picked(load<Run>(from + each.source), load<Run>(each.picks)));
  };
  for (; end - run >= 3; run += 3) {
    __builtin_prefetch(ahead + run->source);
    AR_UNROLL for (int i = 0; i < 3; ++i) move(run[i]);
  }
  for (; run < end; ++run) move(*run);
}

template <int Planes>
void mix_lines(const PackPlanesParams& p, const uint8_t* in, uint8_t* out, int64_t width) {
  // `saturate_quad` gives the signed bytes of some architectures.
  constexpr int kFlip = Byte(-1) < 0 ? 128 : 0;
  const int64_t line = p.line_bytes, channels = p.channels;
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

// The two passes of a bilinear mean.
AR_INLINE I32 toward(I32 a, I32 b, I32 weight) { return (a << kSampleBits) + (b - a) * weight; }
AR_INLINE I32 sampled(I32 top, I32 bottom, I32 down) {
  return (toward(top, bottom, down) + (1 << (2 * kSampleBits - 1))) >> 2 * kSampleBits;
}

inline void blend_across(int32_t* to, const uint8_t* pairs, const int32_t* weights, int64_t width) {
  for (int64_t i = 0; i < width; i += kLanes) {
    const I32 pair = load_wide((const uint16_t*)pairs + i);
    store(to + i, toward(pair & 255, pair >> 8, load<I32>(weights + i)));
  }
}

inline void blend_down(uint8_t* to, const int32_t* top, const int32_t* bottom, int32_t weight,
                       int64_t width) {
  for (int64_t i = 0; i < width; i += kVectorBytes) {
    Quad x;
    AR_UNROLL for (int j = 0; j < 4; ++j) {
      const int64_t at = i + j * kLanes;
      x.part[j] = sampled(load<I32>(top + at), load<I32>(bottom + at), splat<I32>(weight));
    }
    store(to + i, low_bytes(x));
  }
}

inline void pack_planes(const PackPlanesParams& p, Frame& frame, Window window) {
  using Mixer = void (*)(const PackPlanesParams&, const uint8_t*, uint8_t*, int64_t);
  static constexpr Mixer kMix[] = {mix_lines<1>, mix_lines<2>, mix_lines<3>, mix_lines<4>};
  const int64_t line = p.line_bytes, samples = p.across ? 2 * p.width : p.width;
  uint8_t* fetched = (uint8_t*)frame.scratch;
  uint8_t* mixed = p.matrix ? fetched + p.plane_count * line : fetched;
  uint8_t* results = p.across ? mixed + p.channels * line : mixed;
  int64_t held[4] = {-1, -1, -1, -1}, blended[2] = {-1, -1};
  const uint8_t* lines[4] = {};  // of the output's channels
  for (int c = 0; c < p.channels; ++c) lines[c] = results + c * line;

  const auto make = [&](int64_t row, int64_t next) {
    for (int k = 0; k < p.plane_count; ++k) {
      const SourcePlane& plane = p.planes[k];
      if (row >> plane.row_shift == held[k]) continue;
      held[k] = row >> plane.row_shift;
      const uint8_t* start = at<uint8_t>(frame, plane.start);
      const uint8_t* ahead = start + (next >> plane.row_shift) * plane.row_bytes;
      const uint8_t* from = start + held[k] * plane.row_bytes;
      const bool is_ready =
          !p.matrix && !plane.runs && plane.column_bytes == 1 && !plane.column_shift;
      is_ready ? void(lines[k] = from)
               : fetch_line(fetched + k * line, from, ahead, plane, samples);
    }
    if (p.matrix) kMix[p.plane_count - 1](p, fetched, mixed, samples);
  };
  // A channel of a blended row takes two lines.
  const auto stretched = [&](int64_t row, int64_t spared, int64_t next) {
    const int slot = blended[0] == row ? 0 : blended[1] == row || blended[0] == spared;
    int32_t* sums = (int32_t*)(results + (1 + 2 * slot) * p.channels * line);
    if (blended[slot] == row) return sums;
    blended[slot] = row;
    make(row, next);
    for (int c = 0; c < p.channels; ++c) {
      blend_across(sums + c * line / 2, mixed + c * line, p.across, p.width);
    }
    return sums;
  };

  for (int64_t row = window.row_begin; row < window.row_end; ++row) {
    const int64_t following = min<int64_t>(row + 1, window.row_end - 1);
    if (p.across) {
      const int32_t *tap = p.rows + 3 * row, *next = p.rows + 3 * following;
      const int32_t* top = stretched(tap[0], tap[1], next[0]);
      const int32_t* bottom = stretched(tap[1], tap[0], next[1]);
      for (int c = 0; c < p.channels; ++c) {
        blend_down(results + c * line, top + c * line / 2, bottom + c * line / 2, tap[2], p.width);
      }
    } else {
      p.rows ? make(p.rows[row], p.rows[following]) : make(row, following);
    }
    uint8_t* out = at<uint8_t>(frame, p.output) + row * p.width * p.channels;
    kInterleave<uint8_t>[p.channels - 1](out, lines, p.width);
  }
}

}  // namespace
}  // namespace armrun
