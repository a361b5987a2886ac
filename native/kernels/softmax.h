// Softmax of float rows. A window's rows are runs of `part` of them. Beta is not negative.
#pragma once

#include "elementary.h"
#include "kernel.h"
#include "plane.h"
#include "reduction_loops.h"

namespace armrun {
namespace {

AR_INLINE void softmax_along(float* out, const float* in, int64_t count, float beta) {
  const float peak = Reducer<kReduceMax, float>::along(in, count);
  const int64_t whole = count & -kLanes;
  const int rest = count - whole;
  F32 total = {}, last = {};
  for (int64_t i = 0; i < whole; i += kLanes) {
    const F32 weights = decay((load<F32>(in + i) - peak) * beta);
    store(out + i, weights);
    total += weights;
  }
  if (rest) {
    last = decay((load_part<F32>(in + whole, 4 * rest) - peak) * beta);
    total = first_lanes<F32>(rest) ? total + last : total;
  }
  const float share = 1 / Reducer<kReduceSum, float>::lanes(total);
  for (int64_t i = 0; i < whole; i += kLanes) store(out + i, load<F32>(out + i) * share);
  if (rest) store_part(out + whole, last * share, 4 * rest);
}

// In place, for a vector's worth of columns.
AR_INLINE void softmax_across(float* x, int64_t count, int64_t stride, float beta) {
  F32 peak[1], total = {};
  Reducer<kReduceMax, float>::gather(peak, x, count, stride);
  for (int64_t k = 0; k < count; ++k) {
    const F32 weights = decay((load<F32>(x + k * stride) - peak[0]) * beta);
    store(x + k * stride, weights);
    total += weights;
  }
  const F32 share = 1 / total;
  for (int64_t k = 0; k < count; ++k) store(x + k * stride, load<F32>(x + k * stride) * share);
}

inline void softmax(const SoftmaxParams& p, Frame& frame, Window window) {
  for (int64_t part = window.row_begin; part < window.row_end; ++part) {
    const int64_t count = p.count, rows = min(p.part, p.rows - part * p.part);
    const float* in = at<float>(frame, p.input) + part * p.part * count;
    float* out = at<float>(frame, p.output) + part * p.part * count;
    if (!p.transposes) {
      softmax_along(out, in, count, p.beta);
      continue;
    }
    // Short rows become columns. A part is then whole vectors of them, and otherwise one row.
    const Steps columns = {p.part * 4, 4};
    copy_plane(frame.scratch, columns, (const char*)in, {4, count * 4}, count, rows, 4);
    for (int64_t i = 0; i < rows; i += kLanes) {
      softmax_across((float*)frame.scratch + i, count, p.part, p.beta);
    }
    copy_plane((char*)out, {count * 4, 4}, frame.scratch, {4, columns.row}, rows, count, 4);
  }
}

}  // namespace
}  // namespace armrun
