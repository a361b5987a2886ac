// Copies of input rows in a thread's scratch, with their padding.
#pragma once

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

template <bool Widens>
AR_INLINE char* copy_to_scratch(char* to, const char* from, int64_t bytes) {
  constexpr int kStep = Widens ? kVectorBytes / 2 : kVectorBytes, kGrowth = Widens ? 2 : 1;
  const auto move = [](char* to, const char* from) __attribute__((always_inline)) {
    Widens ? store(to, widen_bytes(from)) : store(to, load<U8>(from));
  };
  int64_t i = 0;
  for (; i + 4 * kStep <= bytes; i += 4 * kStep) {
    AR_UNROLL for (int k = 0; k < 4 * kStep; k += kStep) move(to + kGrowth * (i + k), from + i + k);
  }
  for (; i + kStep <= bytes; i += kStep) move(to + kGrowth * i, from + i);
  if (i < bytes && i) {
    move(to + kGrowth * (bytes - kStep), from + bytes - kStep);
  } else if (i < bytes) {
    const U8 rest = load_part<U8>(from, bytes);
    move(to, (const char*)&rest);
  }
  return to + kGrowth * bytes;
}

// Copies `rows` input rows from `y` on, each `columns` wide from `x` on, with their padding.
template <int ItemBytes, bool Widens>
void stage(const Sliding& in, const char* image, int y, int rows, int x, int columns, int zero,
           char* to) {
  const I32 pattern = padding_of<Widens>(zero);
  const int64_t pixel_bytes = in.channels * ItemBytes, staged_bytes = pixel_bytes << Widens;
  const int before = min(max(-x, 0), columns);
  const int inside = max(min(in.width - x, columns) - before, 0);
  for (; rows; --rows, ++y) {
    if (y < 0 || y >= in.height || !inside) {
      to = fill_scratch(to, columns * staged_bytes, pattern);
      continue;
    }
    const char* from = image + y * in.row_step + (x + before) * in.pixel_step;
    to = fill_scratch(to, before * staged_bytes, pattern);
    if (in.pixel_step == pixel_bytes) {
      to = copy_to_scratch<Widens>(to, from, inside * pixel_bytes);
    } else {
      for (int i = 0; i < inside; ++i) {
        to = copy_to_scratch<Widens>(to, from + i * in.pixel_step, pixel_bytes);
      }
    }
    to = fill_scratch(to, (columns - before - inside) * staged_bytes, pattern);
  }
}

void move_rows(const Move& p, Frame& frame, Window window) {
  const char* from = frame.band[0];
  char* to = frame.band[1];
  const int64_t bytes = (window.row_end - window.row_begin) * p.row_bytes;
  int64_t i = 0;
  for (; i + kVectorBytes <= bytes; i += kVectorBytes) store(to + i, load<U8>(from + i));
  store_part(to + i, load_part<U8>(from + i, bytes - i), bytes - i);
}

}  // namespace
}  // namespace armrun
