// `reduce` and `scan`, over [outer, count, inner]. The rows of a window are runs of `outer_part`,
// and its blocks runs of `inner_part`. A scan has one row for each outer index, and one block.
#pragma once

#include "kernel.h"
#include "plane.h"
#include "reduction_loops.h"

namespace armrun {
namespace {

// Finds where the first extreme is, as Reducer finds the extreme. NaN counts as the identity.
template <int Kind, typename T>
struct Locate {
  using Result = int32_t;
  using V = Vector<T>;
  static constexpr int kCount = kVectorBytes / sizeof(T);

  template <typename X>
  static AR_INLINE auto beats(X x, X best) {
    return Kind == kReduceMax ? x > best : x < best;
  }

  static AR_INLINE int32_t along(const T* in, int64_t count) {
    const T extreme = Reducer<Kind, T>::along(in, count);
    return extreme == Reducer<Kind, T>::kIdentity ? 0 : find(in, count, extreme);
  }

  // Indices share their lanes' width, so long columns go in pieces of 128.
  static void across(int32_t* out, const T* in, int64_t count, int64_t stride, int64_t width) {
    for (int64_t i = 0; i < width; i += kCount) {
      const int lanes = min<int64_t>(kCount, width - i), bytes = lanes * sizeof(T);
      V best = splat<V>(Reducer<Kind, T>::kIdentity);
      for (int64_t first = 0; first < count; first += 128) {
        auto index = first ? V{} == V{} : V{} != V{}, step = V{} != V{};
        for (int64_t k = first; k < min(first + 128, count); ++k, step += 1) {
          const V x = load_part<V>(in + k * stride + i, bytes);
          index = beats(x, best) ? step : index;
          best = Reducer<Kind, T>::join(best, x);
        }
        for (int lane = 0; lane < lanes; ++lane) {
          out[i + lane] = index[lane] < 0 ? out[i + lane] : int32_t(first) + int32_t(index[lane]);
        }
      }
    }
  }
};

template <typename Folder, typename T>
AR_NOINLINE void reduce_with(const ReduceParams& p, Frame& frame, Window window) {
  using Result = typename Folder::Result;
  const int64_t end = min(window.row_end * p.outer_part, p.outer);
  const int64_t first = window.block_begin * p.inner_part;
  for (int64_t outer = window.row_begin * p.outer_part; outer < end;) {
    const T* in = at<T>(frame, p.input) + outer * p.count * p.inner + first;
    Result* out = at<Result>(frame, p.output) + outer * p.inner + first;
    int64_t width = min(window.block_end * p.inner_part, p.inner) - first, stride = p.inner;
    if (p.transposes) {
      // Short rows would spend their time folding lanes, so they become columns.
      width = stride = min(p.outer_part, end - outer);
      constexpr int64_t kItem = sizeof(T);
      copy_plane(frame.scratch, {width * kItem, kItem}, (const char*)in, {kItem, p.count * kItem},
                 p.count, width, kItem);
      in = (const T*)frame.scratch;
    }
    if (stride == 1 && !p.transposes) {
      *out = Folder::along(in, p.count);
    } else {
      Folder::across(out, in, p.count, stride, width);
    }
    if constexpr (kIsFloat<Result>) {
      for (int64_t i = 0; i < width && p.scale != 1; ++i) out[i] *= p.scale;
    }
    outer += p.transposes ? width : 1;
  }
}

inline void reduce(const ReduceParams& p, Frame& frame, Window window) {
  const auto typed = [&](auto zero) {
    using T = decltype(zero);
    if (p.kind == kReduceSum) reduce_with<Reducer<kReduceSum, T>, T>(p, frame, window);
    if (p.kind == kReduceProduct) reduce_with<Reducer<kReduceProduct, T>, T>(p, frame, window);
    if (p.kind == kReduceMax) reduce_with<Reducer<kReduceMax, T>, T>(p, frame, window);
    if (p.kind == kReduceMin) reduce_with<Reducer<kReduceMin, T>, T>(p, frame, window);
    if (p.kind == kReduceArgmax) reduce_with<Locate<kReduceMax, T>, T>(p, frame, window);
    if (p.kind == kReduceArgmin) reduce_with<Locate<kReduceMin, T>, T>(p, frame, window);
  };
  p.element < kInt32 ? with_pixel(p.element, typed) : with_lane(p.element, typed);
}

inline void scan(const ReduceParams& p, Frame& frame, Window window) {
  with_lane(p.element, [&](auto zero) {
    using T = decltype(zero);
    const int64_t inner = p.inner, size = p.count * inner;
    for (int64_t outer = window.row_begin; outer < window.row_end; ++outer) {
      const T* in = at<T>(frame, p.input) + outer * size;
      T* out = at<T>(frame, p.output) + outer * size;
      if (inner == 1) {
        T total = zero;
        for (int64_t i = 0; i < size; ++i) out[i] = total += in[i];
        continue;
      }
      __builtin_memmove(out, in, inner * sizeof(T));
      for (int64_t i = inner; i < size; ++i) out[i] = out[i - inner] + in[i];
    }
  });
}

}  // namespace
}  // namespace armrun
