// Loops that do nothing but multiply or read, to measure what this machine can do at best.
#pragma once

#include "dot.h"
#include "kernel.h"
#include "matrix.h"

namespace armrun {
namespace {

// Each row of the window takes the widest tile through all of scratch, which stays in L1.
template <typename Product>
void peak_products(const Peak& p, Frame& frame, Window window) {
  constexpr int Cols = kTileVectors, Rows = Product::rows(Cols), kBurst = Product::kBurst;
  constexpr int kWeights = kBurst * Cols * Product::kWeightBytes;
  using Sum = typename Product::Sum;
  Sum tile[Rows][Cols] = {};
  const char* pixels[Rows];
  AR_UNROLL for (int r = 0; r < Rows; ++r) {
    pixels[r] = frame.scratch + 64 * r;
    asm("" : "+r"(pixels[r]));
  }
  for (int row = window.row_begin; row < window.row_end; ++row) {
    for (intptr_t i = 0; i < p.bytes / kWeights; ++i) {
      Product::template add<kBurst>(tile, pixels, i * kBurst * Product::kStepBytes,
                                    frame.scratch + i * kWeights);
    }
  }
  AR_UNROLL for (int i = 1; i < Rows * Cols; ++i) tile[0][0] += tile[i / Cols][i % Cols];
  store(frame.scratch, tile[0][0]);
  *at<int64_t>(frame, p.work_per_row) =
      p.bytes / kWeights * kBurst * Rows * Cols * kLanesOf<Sum> * Product::kDepth;
}

// Each row of the window reads all of scratch.
inline void peak_reads(const Peak& p, Frame& frame, Window window) {
  I32 seen[4] = {};
  for (int row = window.row_begin; row < window.row_end; ++row) {
    for (intptr_t at = 0; at < p.bytes; at += sizeof seen) {
      AR_UNROLL for (int v = 0; v < 4; ++v) seen[v] +=
          load<I32>(frame.scratch + at + v * kVectorBytes);
    }
  }
  // Written pages are real memory, where untouched ones would all be one page of zeros.
  for (intptr_t at = 0; at < p.bytes; at += 4096) {
    store(frame.scratch + at, seen[0] + seen[1] + seen[2] + seen[3]);
  }
  *at<int64_t>(frame, p.work_per_row) = p.bytes;
}

}  // namespace
}  // namespace armrun
