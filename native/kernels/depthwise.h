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

// The output rows of one pass. Their targets count folded pixels.
struct Pass {
  const Depthwise& params;
  const Target (&targets)[2];
  const char* planes;
  intptr_t word_step;  // from a folded pixel's words to the next's
  int rows, blocks;
};

// In each row, `tiles` tiles of Rows folded pixels from `first` on, for the channels in a range.
template <int Pattern, int Kind, int Rows>
AR_NOINLINE void depthwise_tiles(const Pass& pass, intptr_t first, int tiles, intptr_t begin,
                                 intptr_t end) {
  constexpr int Cols = 4;
  const Depthwise& p = pass.params;
  const intptr_t step = pass.word_step;
  const char *all_weights = static_cast<const char*>(p.weights), *planes = pass.planes;
  const int32_t* all_bias = static_cast<const int32_t*>(p.out.bias);
  for (int row = 0; row < pass.rows; ++row) {
    const auto finish = finisher<Kind, Cols>(pass.targets[row]);
    const int32_t* start = p.starts + row * pass.blocks + begin / kVectorBytes;
    for (intptr_t channel = begin; channel < end; channel += kVectorBytes, ++start) {
      const char* weights = all_weights + intptr_t{*start} * kVectorBytes * kWordRows;
      const I32* bias = opaque((const I32*)(all_bias + channel));
      const char* words[4];
      AR_UNROLL for (int c = 0; c < 4; ++c) {
        words[c] = planes + (Pattern == kSlidingTaps ? 4 * channel
                                                     : p.columns[size_t(channel) / kLanes + c]);
      }
      const int count = min<intptr_t>(end - channel, kVectorBytes);
      intptr_t pixel = first;
      int left = tiles;
      do {
        I32 tile[Rows][Cols];
        AR_EACH(r, c)
          tile[r][c] = Pattern == kSlidingTaps ? load_anew<I32>(bias + c) : load<I32>(bias + c);
        apply_taps<Pattern>(tile, words, pixel * step, step, p.taps + *start, start[1] - *start,
                            weights);
        finish(tile, {pixel, channel, count});
      } while (pixel += Rows, --left);
    }
  }
}

// Covers `pixels` with tiles of two neighbouring heights, as tall as can be.
template <int Pattern, int Kind, int Rows = kDepthwisePixels>
AR_INLINE void depthwise_pixels(const Pass& pass, int pixels, int begin, int end, int first = 0) {
  const int tiles = (pixels + Rows - 1) / Rows, tall = max(pixels - tiles * (Rows - 1), 0);
  if (tall) depthwise_tiles<Pattern, Kind, Rows>(pass, first, tall, begin, end);
  if constexpr (Rows > 1) {
    const int done = tall * Rows;
    if (done < pixels)
      depthwise_pixels<Pattern, Kind, Rows - 1>(pass, pixels - done, begin, end, first + done);
  }
}

template <int Kind>
AR_INLINE void depthwise_blocks(const Pass& pass, int pixels, int end) {
  // With two rows to a word, three taps are too rare to have code of their own.
  if constexpr (kWordRows == 4) {
    const int pattern = pass.params.pattern;
    if (pattern == kSlidingTaps) return depthwise_pixels<kSlidingTaps, Kind>(pass, pixels, 0, end);
    if (pattern == kThreeTaps) return depthwise_pixels<kThreeTaps, Kind>(pass, pixels, 0, end);
  }
  depthwise_pixels<kAnyTaps, Kind>(pass, pixels, 0, end);
}

AR_INLINE void depthwise_pass(const Pass& pass) {
  const Depthwise& p = pass.params;
  const int whole = p.image.output_width / p.fold, rest = p.image.output_width % p.fold;
  const int channels = p.fold * p.image.channels;
  int quick = channels & -kVectorBytes;
  const auto quickly = [&](auto kind) { depthwise_blocks<kind.value>(pass, whole, quick); };
  if (quick && !with_quick_stage(p.out, quickly)) quick = 0;
  if (quick < channels) depthwise_pixels<kAnyTaps, kAnyStage>(pass, whole, quick, channels);
  if (rest) depthwise_tiles<kAnyTaps, kAnyStage, 1>(pass, whole, 1, 0, rest * p.image.channels);
}

// Fills one plane with the rows' words. The padding beside them lasts from pass to pass.
AR_INLINE void fill_plane(const Sliding& in, intptr_t pitch, const char* const (&rows)[kWordRows],
                          char* plane, bool is_first) {
  const I32 padding = padding_of<kWidensBytes>(in.zero);
  const int before = min(in.left, in.span), inside = min(in.width, in.span - before);
  // Only plain NEON pads its pixels, and each is then a run of its own.
  const bool is_padded = kPairsOverflow && pitch != in.channels;
  const intptr_t bytes = (is_padded ? 1 : intptr_t{inside}) * in.channels;
  char* to = plane + 4 * before * pitch;
  if (is_first) fill_scratch(plane, to - plane, padding);
  for (intptr_t run = 0; run < (is_padded ? inside : 1); ++run) {
    const auto convert = [&](intptr_t at, auto read) AR_INLINE_LAMBDA {
      Bytes x[kWordRows];
      AR_UNROLL for (int r = 0; r < kWordRows; ++r) x[r] = read(rows[r] + run * bytes + at);
      store_words(to + 4 * (run * pitch + at), x);
    };
    intptr_t at = 0;
    for (; at + kVectorBytes <= bytes; at += kVectorBytes) convert(at, load<Bytes>);
    if (at < bytes)
      convert(at, [&](const char* from) { return load_part<Bytes>(from, bytes - at); });
  }
  const intptr_t after = 4 * (in.span - before - inside) * pitch;
  if (is_first || bytes % kVectorBytes)
    fill_scratch(to + 4 * inside * pitch, is_first ? after : min<intptr_t>(after, 4 * kVectorBytes),
                 padding);
}

void depthwise_bytes(const Depthwise& p, Frame& frame, Window window) {
  const Sliding& in = p.image;
  const int folded = p.fold * in.channels, blocks = (folded + kVectorBytes - 1) / kVectorBytes;
  Target target = target_at(p.out, frame, int64_t{window.row_begin} * in.output_width, 0);
  const int64_t row_step = in.output_width * target.step;
  Target targets[2] = {target, target};
  targets[0].step = targets[1].step = p.fold * target.step;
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
      fill_plane(in, p.pitch, rows, frame.scratch + intptr_t{plane} * p.plane_bytes,
                 row == window.row_begin);
    }
    for (int i = 0; i < count; ++i) targets[i].output = target.output + i * row_step;
    depthwise_pass(
        {p, targets, frame.scratch, intptr_t{4} * p.fold * p.pitch * in.stride_x, count, blocks});
    revisit_bytes(target, count * in.output_width, 0, in.channels);
    target.output += count * row_step;
    if (target.residual) target.residual += count * in.output_width * target.residual_step;
    row += count;
  }
}

}  // namespace
}  // namespace armrun
