// Reads an image at places that come from maps or from a matrix. A window's rows are the output's.
//
// Each lane holds one pixel, with its channels as the bytes of a word. Scratch holds a row of
// those, where a first pass leaves their columns, and then their rows.
#pragma once

#include "images.h"
#include "kernel.h"
#include "pack_planes.h"

namespace armrun {
namespace {

constexpr int32_t kLost = -(1 << 30);  // a place that was NaN

template <int Channels>
struct Sampler {
  const uint8_t* image;
  int32_t height, width;
  int32_t last_word;  // the highest offset that has four bytes
  uint32_t border;
  bool replicates;

  // For any place, in or out of the image.
  AR_NOINLINE U32 pixels(I32 row, I32 column, I32 is_lost) const {
    const I32 y = clamp(row, I32{}, splat<I32>(height - 1));
    const I32 x = clamp(column, I32{}, splat<I32>(width - 1));
    const I32 offset = (y * width + x) * Channels, safe = min(offset, splat<I32>(last_word));
    const U32 words = words_at(image, safe) >> (U32)(8 * (offset - safe));
    const I32 is_border = replicates ? is_lost : is_lost | (y != row) | (x != column);
    return is_border ? splat<U32>(border) : words;
  }

  // Words that start this far from the right edge stay inside their row.
  AR_INLINE bool is_inside(I32 row, I32 column) const {
    return !any((row | column | (height - 2 - row) | (width - 4 - column)) >> 31);
  }

  AR_INLINE I32 fixed(F32 place, int32_t side, bool is_bilinear) const {
    const F32 near = min_number(splat<F32>(1.f * side), max_number(splat<F32>(-1.f), place));
    const I32 whole = round_to_int(is_bilinear ? near * float(1 << kSampleBits) : round_down(near));
    return place == place ? whole : splat<I32>(kLost);
  }

  AR_INLINE U32 nearest(I32 column, I32 row) const {
    if (!is_inside(row, column)) return pixels(row, column, min(row, column) == kLost);
    return words_at(image, (row * width + column) * Channels);
  }

  AR_INLINE U32 bilinear(I32 x, I32 y) const {
    const I32 row = y >> kSampleBits, column = x >> kSampleBits, is_lost = min(x, y) == kLost;
    U32 corners[2][2];
    if (is_inside(row, column)) {
      const I32 offsets = (row * width + column) * Channels;
      AR_UNROLL for (int i = 0; i < 2; ++i) {
        const uint8_t* line = image + i * width * Channels;
        corners[i][0] = words_at(line, offsets);
        corners[i][1] =
            Channels > 2 ? words_at(line + Channels, offsets) : corners[i][0] >> 8 * Channels % 32;
      }
    } else if (!replicates &&
               !any((min(x, y) > -(1 << kSampleBits)) & (row < height) & (column < width))) {
      return splat<U32>(border);
    } else {
      AR_UNROLL for (int i = 0; i < 4; ++i) {
        corners[i / 2][i % 2] = pixels(row + i / 2, column + i % 2, is_lost);
      }
    }
    const I32 down = y - (row << kSampleBits), across = x - (column << kSampleBits);
    U32 result = {};
    AR_UNROLL for (int c = 0; c < Channels; ++c) {
      const auto byte = [&](int i, int j) { return (I32)(corners[i][j] >> 8 * c & 255); };
      const I32 top = toward(byte(0, 0), byte(0, 1), across);
      result |= (U32)sampled(top, toward(byte(1, 0), byte(1, 1), across), down) << 8 * c;
    }
    return result;
  }
};

// Compilers know the shuffles for this loop.
template <int Channels>
AR_NOINLINE void close_up(uint8_t* __restrict to, const uint32_t* __restrict from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    AR_UNROLL for (int c = 0; c < Channels; ++c) to[i * Channels + c] = from[i] >> 8 * c;
  }
}

template <int Channels>
void warp_with(const WarpParams p, Frame& frame, Window window) {
  const int32_t size = p.input_height * p.input_width * Channels;
  const uint8_t* image = at<uint8_t>(frame, p.input);
  const U8 tiny = load_part<U8>(image, min(size, 4));
  const Sampler<Channels> sampler = {size < 4 ? (const uint8_t*)&tiny : image,
                                     p.input_height,
                                     p.input_width,
                                     max(size - 4, 0),
                                     p.border_value * 0x01010101u,
                                     bool(p.replicates)};
  float m[9] = {};
  for (int i = 0; i < 3 * p.matrix_rows; ++i) m[i] = at<float>(frame, p.matrix)[i];
  F32 ramp = {};
  AR_UNROLL for (int i = 0; i < kLanes; ++i) ramp[i] = i;
  uint32_t *words = (uint32_t*)frame.scratch,
           *rows = words + (p.width + kLanes - 1) / kLanes * kLanes;
  for (int64_t row = window.row_begin; row < window.row_end; ++row) {
    for (int32_t i = 0; i < p.width; i += kLanes) {
      const auto place = [&](int k, const Ref& map) AR_INLINE_LAMBDA {
        if (p.matrix_rows)
          return m[3 * k] * (ramp + float(i)) + (m[3 * k + 1] * row + m[3 * k + 2]);
        return load_part<F32>(at<float>(frame, map) + row * p.width + i,
                              4 * min(p.width - i, kLanes));
      };
      F32 xs = place(0, p.xs), ys = place(1, p.ys);
      if (p.matrix_rows == 3) xs /= place(2, p.xs), ys /= place(2, p.xs);
      store(words + i, sampler.fixed(xs, p.input_width, p.is_bilinear));
      store(rows + i, sampler.fixed(ys, p.input_height, p.is_bilinear));
    }
    for (int32_t i = 0; i < p.width; i += kLanes) {
      const I32 x = load<I32>(words + i), y = load<I32>(rows + i);
      store(words + i, p.is_bilinear ? sampler.bilinear(x, y) : sampler.nearest(x, y));
    }
    close_up<Channels>(at<uint8_t>(frame, p.output) + row * p.width * Channels, words, p.width);
  }
}

inline void warp(const WarpParams& p, Frame& frame, Window window) {
  using Warp = void (*)(WarpParams, Frame&, Window);
  static constexpr Warp kWarp[] = {warp_with<1>, warp_with<2>, warp_with<3>, warp_with<4>};
  kWarp[p.channels - 1](p, frame, window);
}

}  // namespace
}  // namespace armrun
