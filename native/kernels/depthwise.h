// Depthwise convolution.
//
// Bytes use the same dot products as convolution. A pass first interleaves its input rows into
// planes of words, each word holding one channel of a few rows. A tap is one plane at one kernel
// column, and one dot product applies it. Two output rows share a pass where their inputs overlap.
// Python lists the taps of each block of channels, so kernel size, dilation and weights that need
// more than 8 bits are all a matter of that list. To fill the vectors of narrow layers, `fold`
// neighbouring pixels count as one with that many times the channels.
#pragma once

#include "epilogue.h"
#include "staging.h"

namespace armrun {
namespace {

// One block of channels along one output row.
struct Strip {
  const Target& target;
  const char* words[4];  // of each vector, for the first pixel
  intptr_t step;         // from a pixel's words to the next's
  const int32_t* taps;
  int tap_count;
  const char* weights;
  int channel;
};

// Taps is the strip's tap count, or 0 for any.
template <int Rows, int Taps>
AR_NOINLINE void depthwise_tiles(const Strip& strip, int pixel, int tiles, int count) {
  constexpr int Cols = 4, kWeightBytes = kLanes * kWordRows;
  const I32* bias =
      (const I32*)(static_cast<const int32_t*>(strip.target.params.bias) + strip.channel);
  const intptr_t step = strip.step;
  const char* const words[4] = {strip.words[0], strip.words[1], strip.words[2], strip.words[3]};
  for (; tiles; --tiles, pixel += Rows) {
    I32 tile[Rows][Cols];
    AR_EACH(r, c) tile[r][c] = load<I32>(bias + c);
    const auto apply = [&](int tap) __attribute__((always_inline)) {
      const char* weights = strip.weights + tap * Cols * kWeightBytes;
      decltype(ByteProduct::load_weights(weights)) w[Cols];
      AR_UNROLL for (int c = 0; c < Cols; ++c)
        w[c] = ByteProduct::load_weights(weights + c * kWeightBytes);
      intptr_t at = strip.taps[tap] + pixel * step;
      AR_UNROLL for (int r = 0; r < Rows; ++r, at += step) {
        asm("" : "+r"(at));  // or gcc keeps a pointer for every load, on the stack
        AR_UNROLL for (int c = 0; c < Cols; ++c) {
          tile[r][c] = ByteProduct::dot(tile[r][c], load<I32>(words[c] + at), w[c]);
        }
      }
    };
    if constexpr (Taps) {
      AR_UNROLL for (int tap = 0; tap < Taps; ++tap)
        apply(tap);
    } else {
      for (int tap = 0; tap < strip.tap_count; ++tap) apply(tap);
    }
    finish(tile, strip.target, {pixel, strip.channel, count});
  }
}

template <int Taps, int Rows = kDepthwisePixels>
AR_INLINE void depthwise_strip(const Strip& strip, int pixel, int pixels, int count) {
  if (pixels >= Rows) depthwise_tiles<Rows, Taps>(strip, pixel, pixels / Rows, count);
  if constexpr (Rows > 1) {
    const int rest = pixels % Rows;
    if (rest) depthwise_strip<Taps, Rows - 1>(strip, pixel + pixels - rest, rest, count);
  }
}

// Fills one plane: the left padding, the rows' words, and the right padding.
AR_INLINE void fill_plane(const Sliding& in, const char* const (&rows)[kWordRows], char* plane) {
  const I32 padding = padding_of<kWidensBytes>(in.zero);
  const int before = min(in.left, in.span), inside = min(in.width, in.span - before);
  const intptr_t bytes = intptr_t{inside} * in.channels;
  char* to = fill_scratch(plane, intptr_t{4} * before * in.channels, padding);
  const auto convert = [&](intptr_t at, auto read) __attribute__((always_inline)) {
    Bytes x[kWordRows];
    I32 words[4];
    AR_UNROLL for (int r = 0; r < kWordRows; ++r)
      x[r] = read(rows[r] + at);
    interleave(x, words);
    AR_UNROLL for (int v = 0; v < 4; ++v)
      store(to + 4 * at + v * kVectorBytes, words[v]);
  };
  intptr_t at = 0;
  for (; at + kVectorBytes <= bytes; at += kVectorBytes) convert(at, load<Bytes>);
  if (at < bytes) convert(at, [&](const char* from) { return load_part<Bytes>(from, bytes - at); });
  fill_scratch(to + 4 * bytes, intptr_t{4} * (in.span - before - inside) * in.channels, padding);
}

AR_INLINE void depthwise_row(const Depthwise& p, Target target, const char* planes, int pass_row) {
  const Sliding& in = p.image;
  const int channels = p.fold * in.channels, blocks = (channels + kVectorBytes - 1) / kVectorBytes;
  const int whole = in.output_width / p.fold, rest = in.output_width % p.fold * in.channels;
  const int32_t* starts = p.starts + pass_row * blocks;
  const intptr_t step = intptr_t{4} * channels * in.stride_x;
  target.step *= p.fold;
  for (int block = 0; block < blocks; ++block) {
    const int32_t* columns = p.columns + 4 * block;
    const int first = starts[block], channel = block * kVectorBytes;
    const Strip strip = {
        target,
        {planes + columns[0], planes + columns[1], planes + columns[2], planes + columns[3]},
        step,
        p.taps + first,
        starts[block + 1] - first,
        static_cast<const char*>(p.weights) + intptr_t{first} * kVectorBytes * kWordRows,
        channel};
    const int count = min(channels - channel, kVectorBytes), left = min(rest - channel, count);
    const int pixels = whole + (left == count);
    if (kWordRows == 4 && strip.tap_count == 3) {
      depthwise_strip<kWordRows == 4 ? 3 : 0>(strip, 0, pixels, count);
    } else {
      depthwise_strip<0>(strip, 0, pixels, count);
    }
    if (left > 0 && left < count) depthwise_tiles<1, 0>(strip, whole, 1, left);
  }
}

void depthwise_bytes(const Depthwise& p, Frame& frame, Window window) {
  const Sliding& in = p.image;
  for (int row = window.row_begin; row < window.row_end;) {
    const int image = row / in.output_height, y = row % in.output_height;
    const int count = min(min(p.pass_rows, in.output_height - y), window.row_end - row);
    const char* input = at(frame, in.input) + image * in.image_step;
    const int top = y * in.stride_y - in.top;
    const int extent = (count - 1) * in.stride_y + (in.size_y - 1) * in.dilation_y + 1;
    for (int plane = 0; plane < p.planes; ++plane) {
      const char* rows[kWordRows];
      AR_UNROLL for (int r = 0; r < kWordRows; ++r) {
        const int below = p.rows[plane * kWordRows + r], source = top + below;
        const bool read = below < extent && source >= 0 && source < in.height;
        rows[r] = read ? input + source * in.row_step : (const char*)p.zeros;
      }
      fill_plane(in, rows, frame.scratch + intptr_t{plane} * p.plane_bytes);
    }
    for (int i = 0; i < count; ++i, ++row) {
      const Target target = target_at(p.out, frame, int64_t{row} * in.output_width, image);
      depthwise_row(p, target, frame.scratch, i);
      revisit_bytes(target, in.output_width, 0, in.channels);
    }
  }
}

// Rows neighbouring float32 pixels, and Cols vectors of their channels. With a Width above 1, the
// kernel is that wide and its stride is Stride, so that each input column is loaded only once.
template <int Rows, int Cols, int Width, int Stride>
AR_INLINE void depthwise_float_tile(const Depthwise& p, const Target& target, const char* first_row,
                                    int first_tap, int tap_rows, Place place) {
  static const float kPadding[Cols * kLanes] = {};
  const Sliding& in = p.image;
  const intptr_t pixel_step = in.pixel_step, row_step = in.row_step * in.dilation_y,
                 pitch = p.pitch;
  const float* weights = static_cast<const float*>(p.weights) + first_tap * pitch + place.channel;
  const float* bias = static_cast<const float*>(p.out.bias) + place.channel;
  const intptr_t left = intptr_t{place.pixel} * in.stride_x - in.left,
                 apart = Width > 1 ? 1 : in.stride_x;
  const uintptr_t width = in.width;
  F32 tile[Rows][Cols];
  AR_EACH(r, c) tile[r][c] = load<F32>(bias + c * kLanes);
  for (const char* row = first_row + 4 * place.channel; tap_rows; --tap_rows, row += row_step) {
    for (int kx = 0; kx < (Width > 1 ? 1 : in.size_x); ++kx, weights += Width * pitch) {
      F32 w[Width][Cols];
      AR_UNROLL for (int k = 0; k < Width * Cols; ++k) {
        w[k / Cols][k % Cols] = load<F32>(weights + k / Cols * pitch + k % Cols * kLanes);
      }
      intptr_t x = left + kx * in.dilation_x;
      uintptr_t address = reinterpret_cast<uintptr_t>(row) + x * pixel_step;
      AR_UNROLL for (int column = 0; column < (Rows - 1) * Stride + Width; ++column) {
        asm("" : "+r"(address), "+r"(x));
        const char* from = uintptr_t(x) < width ? (const char*)address : (const char*)kPadding;
        asm("" : "+r"(from));  // a conditional move, not a branch
        AR_UNROLL for (int c = 0; c < Cols; ++c) {
          const F32 value =
              Cols > 1 ? load<F32>(from + c * kVectorBytes) : load_part<F32>(from, 4 * place.count);
          AR_UNROLL for (int r = 0; r < Rows; ++r) {
            const int k = column - r * Stride;
            if (k >= 0 && k < Width) tile[r][c] = fma(value, w[k][c], tile[r][c]);
          }
        }
        x += apart, address += apart * pixel_step;
      }
    }
  }
  finish(tile, target, place);
}

template <int Rows, int Width, int Stride>
void depthwise_float_rows(const Depthwise& p, Frame& frame, Window window) {
  const Sliding& in = p.image;
  for (int row = window.row_begin; row < window.row_end; ++row) {
    const int image = row / in.output_height, top = row % in.output_height * in.stride_y - in.top;
    const auto taps_above = [&](int y) {
      return min((max(y - top, 0) + in.dilation_y - 1) / in.dilation_y, in.size_y);
    };
    const int first = taps_above(0), taps = taps_above(in.height) - first;
    const char* input = at(frame, in.input) + image * in.image_step;
    if (taps) input += (top + first * in.dilation_y) * in.row_step;
    const Target target = target_at(p.out, frame, int64_t{row} * in.output_width, image);
    for (int x = 0; x < in.output_width; x += Rows) {
      x = min(x, in.output_width - Rows);  // the last tile overlaps the one before
      int channel = 0;
      for (; channel + 2 * kLanes <= in.channels; channel += 2 * kLanes) {
        depthwise_float_tile<Rows, 2, Width, Stride>(p, target, input, first * in.size_x, taps,
                                                     {x, channel, 2 * kLanes});
      }
      for (; channel < in.channels; channel += kLanes) {
        depthwise_float_tile<Rows, 1, Width, Stride>(
            p, target, input, first * in.size_x, taps,
            {x, channel, min(in.channels - channel, kLanes)});
      }
    }
  }
}

void depthwise_floats(const Depthwise& p, Frame& frame, Window window) {
  const Sliding& in = p.image;
  const int slides = in.size_x == 3 && in.dilation_x == 1 ? in.stride_x : 0;
  if (in.output_width < 4) return depthwise_float_rows<1, 1, 1>(p, frame, window);
  if (slides == 1) return depthwise_float_rows<4, 3, 1>(p, frame, window);
  if (slides == 2) return depthwise_float_rows<4, 3, 2>(p, frame, window);
  depthwise_float_rows<4, 1, 1>(p, frame, window);
}

}  // namespace
}  // namespace armrun
