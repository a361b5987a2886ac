// Depthwise convolution in float32 or float16, along the channels and straight from the input.
#pragma once

#include "epilogue.h"

namespace armrun {
namespace {

// The kernel's rows that lie inside the image, for one output row.
struct KernelRows {
  const Depthwise& params;
  const char* input;
  const char* weights;
  int count;
};

// Pixels output pixels that are `gap` apart, from `first` on, and Cols vectors of their channels
// from `channel` up to `end`. With a Width above 1, the kernel is that wide and the pixels' inputs
// are Stride of its columns apart, so each column is loaded once.
template <typename V, int Pixels, int Cols, int Width, int Stride>
AR_INLINE void depthwise_float_tiles(const KernelRows& rows, const Target& target, int first,
                                     int gap, intptr_t channel, int end) {
  constexpr int kColumns = (Pixels - 1) * Stride + Width, kItem = kItemBytes<V>;
  const Depthwise& p = rows.params;
  const Sliding& in = p.image;
  const intptr_t row_step = in.row_step * in.dilation_y, pitch = intptr_t{kItem} * p.pitch;
  const intptr_t left = intptr_t{first} * in.stride_x - in.left;
  const intptr_t apart = Width > 1 ? in.dilation_x : gap * in.stride_x;
  const auto run = [&](auto at_edge) AR_INLINE_LAMBDA {
    static const V kPadding[Cols] = {};
    const uintptr_t width = in.width, step = apart * in.pixel_step;
    for (; channel < end; channel += Cols * kLanesOf<V>) {
      const int count = min<intptr_t>(end - channel, Cols * kLanesOf<V>);
      const char* weights = rows.weights + kItem * channel;
      const V* bias = (const V*)((const char*)p.out.bias + kItem * channel);
      V tile[Pixels][Cols];
      AR_UNROLL for (int i = 0; i < Pixels * Cols; ++i) {
        tile[i / Cols][i % Cols] = load<V>(bias + i % Cols);
      }
      const char* row = rows.input + kItem * channel;
      for (int ky = rows.count; ky; --ky, row += row_step) {
        for (int kx = 0; kx < (Width > 1 ? 1 : in.size_x); ++kx, weights += Width * pitch) {
          V w[Width][Cols];
          AR_UNROLL for (int k = 0; k < Width * Cols; ++k) {
            w[k / Cols][k % Cols] = load<V>(weights + k / Cols * pitch + k % Cols * kVectorBytes);
          }
          intptr_t x = left + kx * in.dilation_x;
          uintptr_t address = reinterpret_cast<uintptr_t>(row) + x * in.pixel_step;
          AR_UNROLL for (int column = 0; column < kColumns; ++column, x += apart, address += step) {
            // The empty assembly keeps this to two additions and a conditional move.
            asm("" : "+r"(address));
            const char* from = (const char*)address;
            if (at_edge.value) {
              asm("" : "+r"(x));
              if (uintptr_t(x) >= width) from = (const char*)kPadding;
              asm("" : "+r"(from));
            }
            AR_UNROLL for (int c = 0; c < Cols; ++c) {
              const V value =
                  Cols > 1 ? load<V>(from + c * kVectorBytes) : load_part<V>(from, kItem * count);
              AR_UNROLL for (int r = 0; r < Pixels; ++r) {
                const int k = column - r * Stride;
                if (k >= 0 && k < Width) tile[r][c] = fma(value, w[k][c], tile[r][c]);
              }
            }
          }
        }
      }
      finish(tile, target, {0, channel, Cols > 1 ? Cols * kLanesOf<V> : count});
    }
  };
  const intptr_t right = left + (Pixels - 1) * gap * in.stride_x + (in.size_x - 1) * in.dilation_x;
  left < 0 || right >= in.width ? run(Constant<true>{}) : run(Constant<false>{});
}

template <typename V, int Pixels, int Width, int Stride>
AR_NOINLINE void depthwise_float_pixels(const KernelRows& rows, Target target, int first, int gap,
                                        int tiles) {
  const int channels = rows.params.image.channels, paired = channels & -(2 * kLanesOf<V>);
  const auto skip = [&](int pixels) AR_INLINE_LAMBDA {
    target.output += pixels * target.step;
    if (target.residual) target.residual += pixels * target.residual_step;
  };
  skip(first);
  target.step *= gap, target.residual_step *= gap;
  for (; tiles; --tiles, first += Pixels * gap, skip(Pixels)) {
    if (paired)
      depthwise_float_tiles<V, Pixels, 2, Width, Stride>(rows, target, first, gap, 0, paired);
    if (paired < channels)
      depthwise_float_tiles<V, Pixels, 1, Width, Stride>(rows, target, first, gap, paired,
                                                         channels);
  }
}

// Covers `pixels` with tiles of two neighbouring sizes, as large as can be.
template <typename V, int Width, int Stride, int Pixels = kFloatDepthwisePixels>
AR_INLINE void depthwise_float_run(const KernelRows& rows, const Target& target, int first, int gap,
                                   int pixels) {
  const int tiles = (pixels + Pixels - 1) / Pixels, large = pixels - tiles * (Pixels - 1);
  if (large > 0) depthwise_float_pixels<V, Pixels, Width, Stride>(rows, target, first, gap, large);
  if constexpr (Pixels > 1) {
    const int done = max(large, 0) * Pixels;
    if (done < pixels)
      depthwise_float_run<V, Width, Stride, Pixels - 1>(rows, target, first + done * gap, gap,
                                                        pixels - done);
  }
}

// Tiles follow too many short runs at once for a CPU's own prefetcher.
template <int Writes>
AR_INLINE void prefetch_run(const char* first, intptr_t bytes) {
  for (intptr_t at = 0; at < bytes; at += 64) __builtin_prefetch(first + at, Writes, 2);
}

template <typename V>
void depthwise_floats(const Depthwise& p, Frame& frame, Window window) {
  const Sliding& in = p.image;
  const int width = in.output_width;
  for (int row = window.row_begin; row < window.row_end; ++row) {
    const int image = row / in.output_height, top = row % in.output_height * in.stride_y - in.top;
    const auto taps_above = [&](int y) {
      return min((max(y - top, 0) + in.dilation_y - 1) / in.dilation_y, in.size_y);
    };
    const int first = taps_above(0), count = taps_above(in.height) - first;
    const char* input = at(frame, in.input) + image * in.image_step;
    const KernelRows rows = {
        p, count ? input + (top + first * in.dilation_y) * in.row_step : input,
        (char*)p.weights + intptr_t{first} * in.size_x * p.pitch * kItemBytes<V>, count};
    const Target target = target_at(p.out, frame, int64_t{row} * width, image);
    if (p.prefetches && count) {
      prefetch_run<0>(rows.input + (count - 1) * in.dilation_y * in.row_step, in.row_step);
      prefetch_run<1>(target.output, width * target.step);
    }
    if (in.size_x == 3 && in.stride_x == 1) {
      // Pixels that are a dilation apart share their inputs.
      const int gap = in.dilation_x;
      for (int x = 0; x < min(gap, width); ++x) {
        depthwise_float_run<V, 3, 1>(rows, target, x, gap, (width - x + gap - 1) / gap);
      }
    } else if (in.size_x == 3 && in.stride_x == 2 && in.dilation_x == 1) {
      depthwise_float_run<V, 3, 2>(rows, target, 0, 1, width);
    } else {
      depthwise_float_run<V, 1, 1>(rows, target, 0, 1, width);
    }
    if (p.out.revisits) revisit_floats<kItemBytes<V>>(target, {0, 0, in.channels}, width);
  }
}

}  // namespace
}  // namespace armrun
