// Convolution and matrix products, in every format.
//
// Pixels are read in place, a run at a time. Where there is padding, a chunk's input rows are first
// copied to scratch with it, so that the tiles know nothing of borders.
#pragma once

#include "formats.h"
#include "staging.h"

namespace armrun {
namespace {

// One block of channels over one chunk of pixels.
struct Block {
  const Conv& conv;
  const Target& target;
  const char* input;
  const int32_t* terms;  // what each pixel adds to all its sums, or null
  const char* weights;
  int channel, count;
  uintptr_t ahead = 0;  // the weights to prefetch, from the first tile on
  intptr_t ahead_per_pixel = 0, pace = 0;
};

// A model's weights lie in the order of their use, and mostly come from memory. While a block's
// tiles compute, they fetch as many bytes as the block has from this much further on.
constexpr intptr_t kPrefetchBytes = 128 << 10;

// What every tile reads of a Conv, copied so that it can stay in registers.
struct Runs {
  const int32_t *first, *end;
  intptr_t bytes, block_bytes;
};

template <typename Product, bool Streams, typename Sum, int Blocks, int Rows, int Cols>
AR_INLINE void accumulate(Sum (&tiles)[Blocks][Rows][Cols], const char* const (&pixels)[Rows],
                          const Runs& runs, const char* weights, uintptr_t ahead, intptr_t pace) {
  constexpr int kBurst = Product::kBurst, kStep = Product::kStepBytes;
  constexpr int kWeights = Cols * Product::kWeightBytes;
  const intptr_t burst_bytes = runs.bytes & -(kBurst * kStep);
  const int32_t* run = runs.first;
  const auto add = [&](auto steps, intptr_t at) AR_INLINE_LAMBDA {
    AR_UNROLL for (int b = 0; b < Blocks; ++b) {
      Product::template add<steps.value>(tiles[b], pixels, at, weights + b * runs.block_bytes);
    }
    if (Streams) stream_ahead<steps.value * kWeights>(weights);
    weights += steps.value * kWeights;
    // Tiles of one row or one vector are bound by their loads as it is.
    if (steps.value == kBurst && Rows > 2 && Cols > 1) prefetch(ahead += pace);
  };
  do {
    intptr_t at = *run;
    const intptr_t end = at + runs.bytes, bursts_end = at + burst_bytes;
    if constexpr (kBurst > 1) {
      for (; at != bursts_end; at += kBurst * kStep) add(Constant<kBurst>{}, at);
      if (at == end) continue;
    }
    do add(Constant<1>{}, at);
    while ((at += kStep) != end);
  } while (++run != runs.end);
}

// The same for sums that are too short for a whole row. They start again after each part.
template <typename Product, bool Streams, typename Sum, int Blocks, int Rows, int Cols>
AR_INLINE void accumulate_parts(Sum (&tiles)[Blocks][Rows][Cols], const char* const (&pixels)[Rows],
                                const Runs& runs, const char* weights, uintptr_t ahead,
                                intptr_t pace) {
  typename Product::Total memory[Blocks * Rows * Cols] = {}, *totals = opaque(memory);
  const auto each_sum = [&](auto visit) AR_INLINE_LAMBDA {
    AR_UNROLL for (int b = 0; b < Blocks; ++b) {
      AR_EACH(r, c) visit(tiles[b][r][c], totals[(b * Rows + r) * Cols + c]);
    }
  };
  intptr_t summed = 0;
  for (const int32_t* run = runs.first; run != runs.end; ++run) {
    for (intptr_t done = 0, bytes; done < runs.bytes; done += bytes) {
      const int32_t start = *run + done;
      bytes = min<intptr_t>(runs.bytes - done, Product::kPartBytes);
      if ((summed += bytes) > Product::kPartBytes) {
        each_sum([](Sum& sum, auto& total) AR_INLINE_LAMBDA { total.add(sum), sum = Sum{}; });
        summed = bytes;
      }
      const Runs part = {&start, &start + 1, bytes, runs.block_bytes};
      accumulate<Product, Streams>(tiles, pixels, part, weights, ahead, pace);
      weights += bytes / Product::kStepBytes * Cols * Product::kWeightBytes;
      ahead += bytes / (Product::kBurst * Product::kStepBytes) * pace;
    }
  }
  each_sum([](Sum& sum, auto total) AR_INLINE_LAMBDA { total.add(sum), sum = total.rounded(); });
}

// Computes `tiles` tiles of Rows pixels from `pixel` on, in this block and Blocks - 1 after it.
template <typename Product, int Kind, int Rows, int Cols, int Blocks = 1, bool Streams = false>
AR_NOINLINE void conv_tiles(const Block& block, intptr_t pixel, int tiles) {
  using Sum = typename Product::Sum;
  constexpr int kHeld = Product::kPairsRows ? Rows + Rows % 2 : Rows;
  const Conv& conv = block.conv;
  const Sum* bias = opaque((const Sum*)((char*)conv.out.bias + kItemBytes<Sum> * block.channel));
  const auto finish = finisher<Kind, Cols>(block.target);
  const Runs runs = {conv.runs, conv.runs + conv.run_count, conv.run_bytes, conv.block_bytes};
  const intptr_t channel = block.channel;
  do {
    const int32_t* offsets = opaque(conv.pixels + pixel);
    const char* pixels[kHeld];
    Sum held[Blocks][kHeld][Cols];
    AR_UNROLL for (int r = 0; r < kHeld; ++r) {
      pixels[r] = block.input + offsets[min(r, Rows - 1)];
      // Keeps each address whole in a register; gcc would add its parts up again at every step.
      asm("" : "+r"(pixels[r]));
      AR_UNROLL for (int i = 0; i < Blocks * Cols; ++i) {
        held[i / Cols][r][i % Cols] = load<Sum>(bias + i);
      }
    }
    const auto unpair = [&]() AR_INLINE_LAMBDA {
      if constexpr (Product::kPairsRows) {
        AR_UNROLL for (int i = 0; i < Blocks * kHeld / 2; ++i) {
          auto* pair = &held[2 * i / kHeld][2 * i % kHeld];
          AR_UNROLL for (int c = 0; c < Cols; ++c) Product::unpair(pair[0][c], pair[1][c]);
        }
      }
    };
    unpair();  // it is its own inverse
    const uintptr_t ahead = block.ahead + pixel * block.ahead_per_pixel;
    if constexpr (Product::kPartBytes > 0) {
      accumulate_parts<Product, Streams>(held, pixels, runs, block.weights, ahead, block.pace);
    } else {
      accumulate<Product, Streams>(held, pixels, runs, block.weights, ahead, block.pace);
    }
    unpair();
    AR_UNROLL for (int b = 0; b < Blocks; ++b) {
      Sum tile[Rows][Cols];
      AR_EACH(r, c) tile[r][c] = held[b][r][c];
      if constexpr (Product::kSumsIntegers && Kind != kHybrid) {
        if (block.terms)
          AR_EACH(r, c) tile[r][c] += block.terms[pixel + r];
      }
      finish(tile, {pixel, channel + b * Cols * kLanesOf<Sum>, block.count});
    }
  } while (pixel += Rows, --tiles);
}

// One tile of fewer than all rows.
template <typename Product, int Cols, int Rows = Product::rows(Cols) - 1>
AR_INLINE void short_tile(int rows, const Block& block, int pixel) {
  if (rows == Rows) return conv_tiles<Product, Product::kUsualStage, Rows, Cols>(block, pixel, 1);
  if constexpr (Rows > 1) short_tile<Product, Cols, Rows - 1>(rows, block, pixel);
}

template <typename Product, int Cols>
AR_INLINE void full_tiles(const Block& block, int tiles) {
  constexpr int kRows = Product::rows(Cols);
  if constexpr (Product::kSumsIntegers) {
    const auto quickly = [&](auto kind) {
      conv_tiles<Product, kind.value, kRows, Cols>(block, 0, tiles);
    };
    if (block.count == Cols * kLanes && with_quick_stage(block.conv.out, quickly)) return;
    if (block.conv.out.output_stage == kHybrid)
      return conv_tiles<Product, kHybrid, kRows, Cols>(block, 0, tiles);
    conv_tiles<Product, kAnyStage, kRows, Cols>(block, 0, tiles);
  } else {
    conv_tiles<Product, kFloats, kRows, Cols>(block, 0, tiles);
  }
}

template <typename Product, int Cols = kTileVectors>
AR_INLINE void conv_block(Block block, int pixels) {
  if constexpr (Cols > 1) {
    if (block.count <= (Cols - 1) * kLanesOf<typename Product::Sum>)
      return conv_block<Product, Cols - 1>(block, pixels);
  }
  constexpr int kRows = Product::rows(Cols);
  constexpr int kBurstBytes = Product::kBurst * Cols * Product::kWeightBytes;
  block.ahead = reinterpret_cast<uintptr_t>(block.weights);
  if (pixels > kRows) {
    const intptr_t steps =
        intptr_t{block.conv.run_count} * block.conv.run_bytes / Product::kStepBytes;
    const intptr_t bytes = steps * Cols * Product::kWeightBytes;
    block.ahead += max(bytes, kPrefetchBytes);
    block.ahead_per_pixel = bytes / pixels;
    block.pace = min(kBurstBytes * kRows / pixels, 64);
  }
  int full = pixels / kRows, rest = pixels % kRows, first = 0;
  // A last tile with few sums would wait for each of them, so it shares with the one before.
  if (full && rest && rest * Cols < 8 && rest < kRows - 1)
    --full, first = (rest + kRows) / 2, rest += kRows - first;
  if (full) full_tiles<Product, Cols>(block, full);
  if (first) short_tile<Product, Cols>(first, block, full * kRows);
  if (rest) short_tile<Product, Cols>(rest, block, full * kRows + first);
}

// A recurrent layer's weights may outgrow the cache, so every other turn goes `backwards`, and
// starts with those that the turn before left in it. `all` has the first block's weights.
template <typename Product>
AR_INLINE void conv_blocks(const Block& all, int pixels, Window window, bool backwards) {
  // One pixel has too few sums in a block to keep the multipliers busy.
  constexpr int kTogether = 8 / kTileVectors;
  const Conv& p = all.conv;
  const int width = p.block_vectors * kLanesOf<typename Product::Sum>;
  const int blocks = window.block_end - window.block_begin;
  const bool is_lone = pixels == 1 && p.block_vectors == kTileVectors;
  const bool groups = is_lone && !p.streams;
  for (int done = 0, count; done < blocks; done += count) {
    const auto first_of = [&](int n) {
      return backwards ? window.block_end - done - n : window.block_begin + done;
    };
    const bool fits =
        done + kTogether <= blocks && (first_of(kTogether) + kTogether) * width <= p.outputs;
    count = groups && fits ? kTogether : 1;
    Block block = all;
    block.channel = first_of(count) * width;
    block.count = min(width, p.outputs - block.channel);
    block.weights += first_of(count) * p.block_bytes;
    if (is_lone && p.streams && block.count == width) {
      prefetch_epilogue(p.out, block.channel, width);
      conv_tiles<Product, Product::kUsualStage, 1, kTileVectors, 1, true>(block, 0, 1);
    } else if (count == 1) {
      conv_block<Product>(block, pixels);
    } else {
      conv_tiles<Product, Product::kUsualStage, 1, kTileVectors, kTogether>(block, 0, 1);
    }
  }
}

// sum(x * (w - zero)) = sum(x * w) - zero * sum(x). The last term is the same for all channels.
AR_NOINLINE inline void weight_zero_terms(const Conv& conv, const char* input, int pixels,
                                          int32_t* terms) {
  for (int pixel = 0; pixel < pixels; pixel += kLanes) {
    // The last group steps back if it can, and otherwise repeats its last pixel.
    pixel = max(min(pixel, pixels - kLanes), 0);
    int32_t few[kLanes];
    if (pixels < kLanes)
      for (int i = 0; i < kLanes; ++i) few[i] = conv.pixels[min(i, pixels - 1)];
    const int32_t* offsets = pixels < kLanes ? few : conv.pixels + pixel;
    I32 sums[kLanes] = {};
    for (int run = 0; run < conv.run_count; ++run) {
      const char* ones = (const char*)conv.ones;
      for (int at = 0; at < conv.run_bytes; at += kVectorBytes, ones += kLanes * kWordRows) {
        const auto w = ByteProduct::load_weights(ones);
        const char* from = input + conv.runs[run] + at;
        AR_UNROLL for (int i = 0; i < kLanes; ++i) {
          sums[i] = ByteProduct::dot(sums[i], load<I32>(from + offsets[i]), w);
        }
      }
    }
    AR_UNROLL for (int width = kLanes / 2; width; width /= 2) {
      AR_UNROLL for (int i = 0; i < width; ++i) sums[i] = pair_sums(sums[2 * i], sums[2 * i + 1]);
    }
    store(terms + pixel, sums[0] * -conv.weight_zero);
  }
}

template <typename Product>
void conv(const Conv& p, Frame& frame, Window window) {
  const Sliding& in = p.image;
  const int width = in.output_width, image_pixels = in.output_height * width;
  const int block_channels = p.block_vectors * kLanesOf<typename Product::Sum>;
  const int first_channel = window.block_begin * block_channels;
  const int channels = min(window.block_end * block_channels, p.outputs) - first_channel;
  int32_t* terms =
      Product::kSumsIntegers && p.ones ? (int32_t*)(frame.scratch + p.staged_bytes) : nullptr;
  int image = window.row_begin / in.output_height;
  for (int pixel = window.row_begin * width, end = window.row_end * width; pixel < end;) {
    if (pixel == (image + 1) * image_pixels) ++image;
    const int y = (pixel - image * image_pixels) / width, x = pixel % width;
    const int reach = p.wraps ? (image + 1) * image_pixels - pixel : width - x;
    const int pixels = min(min(p.chunk, reach), end - pixel);
    const Target target = target_at(p.out, frame, pixel, image);
    const char* input = at(frame, in.input) + image * in.image_step;
    if (p.staged_bytes) {
      const int rows = (pixels - 1) / width * in.stride_y + (in.size_y - 1) * in.dilation_y + 1;
      const int zero = target.input_zeros ? *target.input_zeros : in.zero;
      stage<Product>(in, input, y * in.stride_y - in.top, rows, x * in.stride_x - in.left, in.span,
                     zero, frame.scratch);
      input = frame.scratch;
    } else {
      input += y * in.stride_y * in.row_step + x * in.stride_x * in.pixel_step;
    }
    if (terms) weight_zero_terms(p, input, pixels, terms);
    const char* weights = at(frame, p.weights) + image * p.set_bytes;
    conv_blocks<Product>({p, target, input, terms, weights, 0, 0}, pixels, window, frame.turn & 1);
    if (Product::kSumsIntegers) revisit_bytes(target, pixels, first_channel, channels);
    if (p.out.revisits) {
      revisit_floats<kItemBytes<typename Product::Sum>>(target, {0, first_channel, channels},
                                                        pixels);
    }
    pixel += pixels;
  }
}

}  // namespace
}  // namespace armrun
