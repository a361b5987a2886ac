// 8-bit depthwise convolution.
//
// It uses the same dot products as convolution. A pass first interleaves its input rows into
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

template <int Pattern, int Rows>
AR_INLINE void apply_taps(I32 (&tile)[Rows][4], const char* const (&words)[4], intptr_t at,
                          intptr_t step, const int32_t* taps, int count, const char* weights) {
  constexpr int kWeightBytes = kLanes * kWordRows;
  const auto weight = [&](int tap, int c) AR_INLINE_LAMBDA {
    return ByteProduct::load_weights(weights + (4 * tap + c) * kWeightBytes);
  };
  if constexpr (Pattern == kSlidingTaps) {
    const char* columns[Rows + 2];
    AR_UNROLL for (int x = 0; x < Rows + 2; ++x) {
      columns[x] = (x ? columns[x - 1] + step : words[0] + at);
      asm("" : "+r"(columns[x]));
    }
    AR_UNROLL for (int c = 0; c < 4; ++c) {
      const decltype(weight(0, 0)) w[3] = {weight(0, c), weight(1, c), weight(2, c)};
      AR_UNROLL for (int x = 0; x < Rows + 2; ++x) {
        const I32 column = load<I32>(columns[x] + c * kVectorBytes);
        AR_UNROLL for (int tap = 0; tap < 3; ++tap) {
          if (x < tap || x - tap >= Rows) continue;
          tile[x - tap][c] = ByteProduct::dot(tile[x - tap][c], column, w[tap]);
        }
      }
    }
    return;
  }
  const auto apply = [&](int tap) AR_INLINE_LAMBDA {
    const decltype(weight(0, 0)) w[4] = {weight(tap, 0), weight(tap, 1), weight(tap, 2),
                                         weight(tap, 3)};
    intptr_t place = taps[tap] + at;
    AR_UNROLL for (int r = 0; r < Rows; ++r, place += step) {
      asm("" : "+r"(place));  // or gcc keeps a pointer for every load, on the stack
      AR_UNROLL for (int c = 0; c < 4; ++c) {
        tile[r][c] = ByteProduct::dot(tile[r][c], load<I32>(words[c] + place), w[c]);
      }
    }
  };
  if constexpr (Pattern == kThreeTaps) {
    apply(0), apply(1), apply(2);
  } else {
    for (int tap = 0; tap < count; ++tap) apply(tap);
  }
}

// The output rows of one pass. Its target counts folded pixels.
struct Pass {
  const Depthwise& params;
  const Target& target;
  const char* planes;
  int rows;
  int64_t row_step;  // of the output
};

// In each row, `tiles` tiles of Rows folded pixels from `first` on, for the first `channels`.
template <int Pattern, int Rows>
AR_NOINLINE void depthwise_tiles(const Pass& pass, int first, int tiles, int channels) {
  constexpr int Cols = 4;
  const Depthwise& p = pass.params;
  const int folded = p.fold * p.image.channels, blocks = (folded + kVectorBytes - 1) / kVectorBytes;
  const intptr_t step = intptr_t{4} * folded * p.image.stride_x;
  Target target = pass.target;
  for (int row = 0; row < pass.rows; ++row, target.output += pass.row_step) {
    const int32_t* start = p.starts + row * blocks;
    for (intptr_t channel = 0; channel < channels; channel += kVectorBytes, ++start) {
      const char* weights =
          static_cast<const char*>(p.weights) + intptr_t{*start} * kVectorBytes * kWordRows;
      const I32* bias = (const I32*)(static_cast<const int32_t*>(p.out.bias) + channel);
      const char* words[4];
      AR_UNROLL for (int c = 0; c < 4; ++c) {
        words[c] =
            pass.planes + (Pattern == kSlidingTaps ? 4 * channel : p.columns[channel / kLanes + c]);
      }
      const int count = min<intptr_t>(channels - channel, kVectorBytes);
      int pixel = first, left = tiles;
      do {
        I32 tile[Rows][Cols];
        AR_EACH(r, c)
          tile[r][c] = Pattern == kSlidingTaps ? load_anew<I32>(bias + c) : load<I32>(bias + c);
        apply_taps<Pattern>(tile, words, pixel * step, step, p.taps + *start, start[1] - *start,
                            weights);
        finish(tile, target, {pixel, int(channel), count});
      } while (pixel += Rows, --left);
    }
  }
}

// Covers `pixels` with tiles of two neighbouring heights, as tall as can be.
template <int Pattern, int Rows = kDepthwisePixels>
AR_INLINE void depthwise_pixels(const Pass& pass, int pixels, int channels) {
  if constexpr (Rows > 1) {
    const int tiles = (pixels + Rows - 1) / Rows, tall = pixels - tiles * (Rows - 1);
    if (tall <= 0) return depthwise_pixels<Pattern, Rows - 1>(pass, pixels, channels);
    depthwise_tiles<Pattern, Rows>(pass, 0, tall, channels);
    if (tiles > tall) depthwise_tiles<Pattern, Rows - 1>(pass, tall * Rows, tiles - tall, channels);
  } else {
    depthwise_tiles<Pattern, 1>(pass, 0, pixels, channels);
  }
}

AR_INLINE void depthwise_pass(const Pass& pass) {
  const Depthwise& p = pass.params;
  const int whole = p.image.output_width / p.fold, rest = p.image.output_width % p.fold;
  const int channels = p.fold * p.image.channels;
  // With two rows to a word, three taps are too rare to have code of their own.
  if (kWordRows == 4 && p.pattern == kSlidingTaps) {
    depthwise_pixels<kWordRows == 4 ? kSlidingTaps : kAnyTaps>(pass, whole, channels);
  } else if (kWordRows == 4 && p.pattern == kThreeTaps) {
    depthwise_pixels<kWordRows == 4 ? kThreeTaps : kAnyTaps>(pass, whole, channels);
  } else {
    depthwise_pixels<kAnyTaps>(pass, whole, channels);
  }
  if (rest) depthwise_tiles<kAnyTaps, 1>(pass, whole, 1, rest * p.image.channels);
}

// Fills one plane with the rows' words. The padding beside them lasts from pass to pass.
AR_INLINE void fill_plane(const Sliding& in, const char* const (&rows)[kWordRows], char* plane,
                          bool is_first) {
  const I32 padding = padding_of<kWidensBytes>(in.zero);
  const int before = min(in.left, in.span), inside = min(in.width, in.span - before);
  const intptr_t bytes = intptr_t{inside} * in.channels;
  char* to = plane + intptr_t{4} * before * in.channels;
  if (is_first) fill_scratch(plane, to - plane, padding);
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
  const intptr_t after = intptr_t{4} * (in.span - before - inside) * in.channels;
  if (is_first || at < bytes)
    fill_scratch(to + 4 * bytes, is_first ? after : min<intptr_t>(after, 4 * kVectorBytes),
                 padding);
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
      fill_plane(in, rows, frame.scratch + intptr_t{plane} * p.plane_bytes,
                 row == window.row_begin);
    }
    const Target target = target_at(p.out, frame, int64_t{row} * in.output_width, image);
    Target folded = target;
    folded.step *= p.fold;
    depthwise_pass({p, folded, frame.scratch, count, in.output_width * target.step});
    revisit_bytes(target, count * in.output_width, 0, in.channels);
    row += count;
  }
}

}  // namespace
}  // namespace armrun
