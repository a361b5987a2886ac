// `gather`, whose window's rows are runs of `part` output items, and `scatter`, which is not split.
#pragma once

#include "kernel.h"
#include "plane.h"
#include "reduction_loops.h"

namespace armrun {
namespace {

inline void gather(const GatherParams& p, Frame& frame, Window window) {
  const int64_t end = min(window.row_end * p.part, p.count);
  const int64_t item = p.item_bytes, choices = p.choices;
  with_mover(item, [&](auto move) {
    for (int64_t done = window.row_begin * p.part; done < end;) {
      const int64_t slice = done / p.picks, first = done % p.picks;
      const int64_t count = min(p.picks - first, end - done);
      const int32_t* indices = at<int32_t>(frame, p.indices) + slice / p.outer * p.picks + first;
      const char* in = at(frame, p.input) + slice * choices * item;
      char* out = at(frame, p.output) + done * item;
      for (int64_t i = 0; i < count; ++i) {
        const int64_t index = indices[i];
        if (index < 0 || index >= choices) return void(frame.status = kBadIndex);
        move(out + i * item, in + index * item);
      }
      done += count;
    }
  });
}

template <typename Join>
AR_INLINE void scatter_with(const ScatterParams& p, Frame& frame, Join join) {
  const int32_t* indices = at<int32_t>(frame, p.indices);
  const char* updates = at(frame, p.updates);
  char* out = at(frame, p.output);
  const int64_t item = p.item_bytes, choices = p.choices, picks = p.picks;
  for (int64_t i = 0; i < picks; ++i) {
    const int64_t index = indices[i];
    if (index < 0 && p.skips_negative) continue;
    if (index < 0 || index >= choices) return void(frame.status = kBadIndex);
    join(out + index * item, updates + i * item);
  }
}

template <int Kind, typename T>
void scatter_folding(const ScatterParams& p, Frame& frame) {
  const int64_t count = p.item_bytes / sizeof(T);
  scatter_with(p, frame, [=](char* to, const char* from) {
    T* out = (T*)to;
    for (int64_t i = 0; i < count; ++i)
      out[i] = Reducer<Kind, T>::join(out[i], ((const T*)from)[i]);
  });
}

inline void scatter(const ScatterParams& p, Frame& frame, Window) {
  if (p.kind == kReduceSet) {
    return with_mover(p.item_bytes, [&](auto move) { scatter_with(p, frame, move); });
  }
  with_lane(p.element, [&](auto zero) {
    using T = decltype(zero);
    if (p.kind == kReduceSum) scatter_folding<kReduceSum, T>(p, frame);
    if (p.kind == kReduceProduct) scatter_folding<kReduceProduct, T>(p, frame);
    if (p.kind == kReduceMax) scatter_folding<kReduceMax, T>(p, frame);
    if (p.kind == kReduceMin) scatter_folding<kReduceMin, T>(p, frame);
  });
}

}  // namespace
}  // namespace armrun
