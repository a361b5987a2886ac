// Copies of input rows in a thread's scratch, with their padding.
#pragma once

#include "bytes.h"
#include "dot.h"
#include "kernel.h"
#include "matrix.h"

namespace armrun {
namespace {

template <bool Widens>
AR_INLINE I32 padding_of(int zero) {
  return Widens ? (I32)splat<I16>(int16_t(zero)) : (I32)splat<U8>(uint8_t(zero));
}

// These two may write a vector past the end, in scratch that is filled later or not read.
AR_INLINE char* fill_scratch(char* to, int64_t bytes, I32 pattern) {
  for (int64_t i = 0; i < bytes; i += kVectorBytes) store(to + i, pattern);
  return to + bytes;
}

template <typename Format>
AR_INLINE char* copy_to_scratch(char* to, const char* from, int64_t count) {
  constexpr int kFrom = Format::kInputBytes, kTo = Format::kStagedBytes;
  constexpr int kStep = kVectorBytes / (kFrom > kTo ? kFrom : kTo);
  const auto move = [=](const char* from, int64_t at) __attribute__((always_inline)) {
    if constexpr (kFrom == kTo) {
      store(to + kTo * at, load<U8>(from + kFrom * at));
    } else {
      store(to + kTo * at, Format::staged(from + kFrom * at));
    }
  };
  int64_t i = 0;
  for (; i + 4 * kStep <= count; i += 4 * kStep) {
    AR_UNROLL for (int k = 0; k < 4 * kStep; k += kStep) move(from, i + k);
  }
  for (; i + kStep <= count; i += kStep) move(from, i);
  if (i < count && i) {
    move(from, count - kStep);
  } else if (i < count) {
    const U8 rest = load_part<U8>(from, kFrom * count);
    move((const char*)&rest, 0);
  }
  return to + kTo * count;
}

// Copies `rows` input rows from `y` on, each `columns` wide from `x` on, with their padding.
template <typename Format>
void stage(const Sliding& in, const char* image, int y, int rows, int x, int columns, int zero,
           char* to) {
  const I32 pattern = padding_of<(Format::kStagedBytes > Format::kInputBytes)>(zero);
  const int64_t channels = in.channels, staged_bytes = channels * Format::kStagedBytes;
  const int before = min(max(-x, 0), columns);
  const int inside = max(min(in.width - x, columns) - before, 0);
  for (; rows; --rows, ++y) {
    if (y < 0 || y >= in.height || !inside) {
      to = fill_scratch(to, columns * staged_bytes, pattern);
      continue;
    }
    const char* from = image + y * in.row_step + (x + before) * in.pixel_step;
    to = fill_scratch(to, before * staged_bytes, pattern);
    if (in.pixel_step == channels * Format::kInputBytes) {
      to = copy_to_scratch<Format>(to, from, inside * channels);
    } else {
      for (int i = 0; i < inside; ++i) {
        to = copy_to_scratch<Format>(to, from + i * in.pixel_step, channels);
      }
    }
    to = fill_scratch(to, (columns - before - inside) * staged_bytes, pattern);
  }
}

inline void move_rows(const Move& p, Frame& frame, Window window) {
  const int64_t bytes = (window.row_end - window.row_begin) * p.row_bytes;
  change_bytes((uint8_t*)frame.band[0], (uint8_t*)frame.band[1], bytes, [](U8 x) { return x; });
}

}  // namespace
}  // namespace armrun
