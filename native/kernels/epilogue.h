// From a tile of sums to the output: what convolution, depthwise and Winograd kernels end with.
#pragma once

#include "bytes.h"
#include "dot.h"
#include "kernel.h"
#include "matrix.h"

#define AR_EACH(r, c)                                \
  AR_UNROLL for (int r = 0; r < Rows; ++r) AR_UNROLL \
    for (int c = 0; c < Cols; ++c)

namespace armrun {
namespace {

// An epilogue with its addresses worked out, from some pixel on.
struct Target {
  const Epilogue& params;
  char* output;
  const char* residual;
  int64_t step, residual_step;
  const float* input_scales;
  const int32_t* input_zeros;
  ByteLimits limits;
};

AR_INLINE Target target_at(const Epilogue& e, const Frame& frame, int64_t pixel, int image) {
  const int64_t group = e.scales_per_pixel ? pixel : image;
  const char* residual = at(frame, e.residual);
  const bool hybrid = e.ending == kHybrid;
  return {
      e,
      at(frame, e.output) + pixel * e.output_step,
      residual ? residual + pixel * e.residual_step : nullptr,
      e.output_step,
      e.residual_step,
      hybrid ? at<float>(frame, e.input_scales) + group : nullptr,
      hybrid ? at<int32_t>(frame, e.input_zeros) + group : nullptr,
      {splat<I16>(int16_t(e.zero_point)), splat<Bytes>(Byte(e.low)), splat<Bytes>(Byte(e.high))}};
}

// Where a tile goes: its first pixel and channel, and how many of its channels are real.
struct Place {
  int pixel, channel, count;
};

template <int Rows, int Cols>
AR_INLINE void clamp_tile(F32 (&tile)[Rows][Cols], const float (&bounds)[2]) {
  const F32 low = splat<F32>(bounds[0]), high = splat<F32>(bounds[1]);
  AR_EACH(r, c) tile[r][c] = clamp(tile[r][c], low, high);
}

// Only the last vector of a row may be partly real.
template <int Rows, int Cols>
AR_INLINE void finish(F32 (&tile)[Rows][Cols], const Target& target, Place place) {
  const Epilogue& e = target.params;
  const int last_bytes = 4 * place.count - (Cols - 1) * kVectorBytes;
  if (e.clamps_first) clamp_tile(tile, e.first_clamp);
  if (target.residual) {
    const int64_t step = target.residual_step;
    const char* from = target.residual + place.pixel * step + 4 * place.channel;
    if (last_bytes == kVectorBytes) {
      AR_EACH(r, c) tile[r][c] += load<F32>(from + r * step + c * kVectorBytes);
    } else {
      AR_EACH(r, c) {
        const char* part = from + r * step + c * kVectorBytes;
        tile[r][c] += c < Cols - 1 ? load<F32>(part) : load_part<F32>(part, last_bytes);
      }
    }
  }
  if (e.activation == kPrelu) {
    const float* slopes = e.slopes + place.channel;
    AR_EACH(r, c) {
      tile[r][c] = tile[r][c] < 0 ? tile[r][c] * load<F32>(slopes + c * kLanes) : tile[r][c];
    }
  } else if (e.activation == kHardSwish) {
    const F32 sixth = splat<F32>(1.f / 6), half = splat<F32>(.5f), one = splat<F32>(1.f);
    AR_EACH(r, c) tile[r][c] *= clamp(fma(tile[r][c], sixth, half), F32{}, one);
  }
  if (e.clamps_last) clamp_tile(tile, e.last_clamp);
  const int64_t step = target.step;
  char* to = target.output + place.pixel * step + 4 * place.channel;
  if (last_bytes == kVectorBytes) {
    AR_EACH(r, c) store(to + r * step + c * kVectorBytes, tile[r][c]);
  } else {
    AR_EACH(r, c) {
      char* part = to + r * step + c * kVectorBytes;
      c < Cols - 1 ? store(part, tile[r][c]) : store_part(part, tile[r][c], last_bytes);
    }
  }
}

template <int Rows, int Cols>
AR_INLINE void finish_hybrid(I32 (&sums)[Rows][Cols], const Target& target, Place place) {
  const Epilogue& e = target.params;
  F32 tile[Rows][Cols];
  AR_EACH(r, c) {
    const int group = (place.pixel + r) & -e.scales_per_pixel, channel = place.channel + c * kLanes;
    const I32 centred = sums[r][c] - target.input_zeros[group] * load<I32>(e.weight_sums + channel);
    const F32 scales = target.input_scales[group] * load<F32>(e.scales + channel);
    tile[r][c] = to_float(centred) * scales + load<F32>(e.offsets + channel);
    asm("" ::: "memory");  // or gcc holds all the constants in registers, and spills the tile
  }
  finish(tile, target, place);
}

// One pixel's sums, in memory, for the endings that are not worth a copy in every tile.
AR_NOINLINE void finish_slowly(const I32* sums, const Target& target, Place place) {
  const Epilogue& e = target.params;
  char* to = target.output + place.pixel * target.step;
  I32 values[4] = {};
  for (int c = 0; c * kLanes < place.count; ++c) {
    const int channel = place.channel + c * kLanes, count = min(place.count - c * kLanes, kLanes);
    if (e.ending == kSums) {
      store_part(to + 4 * channel, sums[c], 4 * count);
    } else if (e.ending == kExactBytes) {
      const I32 exponents = load<I32>(e.exponents + channel);
      const I32 raised = (I32)((U32)sums[c] << (U32)max(exponents, I32{}));
      const I32 product = high_multiply(raised, load<I32>(e.multipliers + channel));
      values[c] = rounding_shift(product, max(-exponents, I32{}));
    } else {
      const F32 scaled = to_float(sums[c]) * load<F32>(e.scales + channel);
      values[c] = round_to_int(clamp(scaled, splat<F32>(-512.f), splat<F32>(512.f)));
    }
  }
  if (e.ending != kSums) store_part(to + place.channel, narrow(values, target.limits), place.count);
}

// Four vectors make one of bytes. They come from `Share` rows, which narrow tiles fill up with.
template <bool Plain, bool Whole, int Rows, int Cols>
AR_INLINE void finish_bytes(I32 (&tile)[Rows][Cols], const Target& target, Place place) {
  constexpr int kShare = Whole ? 4 / Cols : 1, kEach = 4 / kShare;
  const ByteLimits limits = target.limits;
  const int64_t step = target.step;
  char* to = target.output + place.pixel * step + place.channel;
  F32 scales[4];
  const float* offsets[4];
  AR_UNROLL for (int v = 0; v < 4; ++v) {
    const int column = min(v % kEach, Cols - 1) * kLanes;
    scales[v] = load<F32>(target.params.scales + place.channel + column);
    offsets[v] = kPlainBias && Plain ? target.params.offsets + place.channel + column : nullptr;
  }
  AR_UNROLL for (int r = 0; r < Rows; r += kShare) {
    I32 x[4];
    AR_UNROLL for (int v = 0; v < 4; ++v)
      x[v] = tile[min(r + v / kEach, Rows - 1)][min(v % kEach, Cols - 1)];
    const union {
      Bytes whole;
      Vector<Byte, kVectorBytes / kShare> rows[kShare];
    } bytes = {Plain ? requantize_plain(x, scales, offsets) : requantize(x, scales, limits)};
    AR_UNROLL for (int i = 0; i < kShare; ++i, to += step) {
      if (r + i >= Rows) continue;
      if (Whole && Cols != 3) {
        store(to, bytes.rows[i]);
      } else {
        store_part(to, bytes.whole, Whole ? Cols * kLanes : place.count);
      }
    }
  }
}

template <int Rows, int Cols>
AR_INLINE void finish(I32 (&tile)[Rows][Cols], const Target& target, Place place) {
  const int ending = target.params.ending;
  const bool whole = place.count == Cols * kLanes;
  if (ending == kPlainBytes) {
    whole ? finish_bytes<true, true>(tile, target, place)
          : finish_bytes<true, false>(tile, target, place);
  } else if (ending == kBytes) {
    whole ? finish_bytes<false, true>(tile, target, place)
          : finish_bytes<false, false>(tile, target, place);
  } else {
    I32 sums[Rows][Cols];
    AR_EACH(r, c) store(&sums[r][c], tile[r][c]);
    for (int r = 0; r < Rows; ++r, ++place.pixel) finish_slowly(sums[r], target, place);
  }
}

// Takes bytes that were just written through `mix` and `table`, while they are in the cache.
AR_INLINE void revisit_bytes(const Target& target, int pixels, int channel, int64_t count) {
  const Epilogue& e = target.params;
  if (!e.mix.kind && !e.table) return;
  if (count == target.step && (!e.mix.kind || count == target.residual_step)) {
    count *= pixels, pixels = 1;
  }
  for (int pixel = 0; pixel < pixels; ++pixel) {
    char* row = target.output + pixel * target.step + channel;
    if (e.mix.kind) {
      const char* other = target.residual + pixel * target.residual_step + channel;
      mix_row(e.mix, (const Byte*)row, (const Byte*)other, (Byte*)row, count);
    }
    if (e.table) lookup_row(e.table, (const uint8_t*)row, (uint8_t*)row, count);
  }
}

}  // namespace
}  // namespace armrun
