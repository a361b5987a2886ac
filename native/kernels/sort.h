// The indices of the largest values of each row. A window's rows are those rows.
#pragma once

#include "kernel.h"
#include "reduction_loops.h"

namespace armrun {
namespace {

// `heap` holds the best indices so far, with the one that sorts last on top.
template <typename T>
void sort_row(int32_t* heap, int64_t kept, const T* x, int64_t count) {
  const auto precedes = [=](int32_t a, int32_t b) {
    if (x[a] > x[b] || x[a] < x[b]) return x[a] > x[b];
    const bool a_is_nan = x[a] != x[a], b_is_nan = x[b] != x[b];
    return a_is_nan == b_is_nan ? a < b : b_is_nan;
  };
  const auto sink = [=](int32_t index, int64_t hole, int64_t size) {
    for (int64_t child; (child = 2 * hole + 1) < size; hole = child) {
      child += child + 1 < size && precedes(heap[child], heap[child + 1]);
      if (precedes(heap[child], index)) break;
      heap[hole] = heap[child];
    }
    heap[hole] = index;
  };
  for (int64_t i = kept - 1; i >= 0; --i) sink(i, i, kept);
  for (int64_t i = kept; i < count; ++i) {
    if (!(x[i] <= x[heap[0]]) && x[i] == x[i]) sink(i, 0, kept);
  }
  for (int64_t size = kept - 1; size > 0; --size) {
    const int32_t last = heap[0];
    sink(heap[size], 0, size);
    heap[size] = last;
  }
}

inline void sort(const SortParams& p, Frame& frame, Window window) {
  with_lane(p.element, [&](auto zero) {
    for (int64_t row = window.row_begin; row < window.row_end; ++row) {
      sort_row(at<int32_t>(frame, p.output) + row * p.kept, p.kept,
               at<decltype(zero)>(frame, p.input) + row * p.count, p.count);
    }
  });
}

}  // namespace
}  // namespace armrun
