// Sums, products and extremes along and across runs, for the kernels that reduce.
#pragma once

#include "tensor.h"
#include "vector.h"

namespace armrun {
namespace {

template <typename T>
using LaneOf = std::conditional_t<(sizeof(T) < 4), int32_t, T>;

template <typename T>
constexpr bool kIsFloat = T(0.5) != 0;

template <typename T>
constexpr T highest() {
  return kIsFloat<T> ? T(__builtin_inff()) : T(~uint64_t{0} >> (64 - 8 * sizeof(T) + (T(-1) < 0)));
}

template <typename T>
constexpr T lowest() {
  return T(-highest<T>() - !kIsFloat<T>);
}

// These call `body` with a zero of the element's type.
template <typename Body>
AR_INLINE void with_lane(int32_t element, Body body) {
  element == kFloat32 ? body(float{}) : element == kInt32 ? body(int32_t{}) : body(int64_t{});
}

template <typename Body>
AR_INLINE void with_pixel(int32_t element, Body body) {
  if (element == kInt16) return body(int16_t{});
  element == kFloat32 ? body(float{}) : element == kInt8 ? body(int8_t{}) : body(uint8_t{});
}

// For numbers and integer vectors, as vector.h has them for F32.
template <typename V>
AR_INLINE V minimum(V a, V b) {
  return b != b ? b : min(a, b);
}

template <typename V>
AR_INLINE V maximum(V a, V b) {
  return b != b ? b : max(a, b);
}

// Which of a vector's lanes are among the first `count`.
template <typename V>
AR_INLINE auto first_lanes(int count) {
  decltype(V{} < V{}) lanes = {};
  AR_UNROLL for (size_t i = 0; i < sizeof(V) / sizeof(lanes[0]); ++i) lanes[i] = i;
  return lanes < int8_t(count);
}

template <int Distance>
constexpr int partner(int lane, int) {
  return lane ^ Distance;
}

template <int Kind, typename T>
struct Reducer {
  static constexpr bool kIsExtreme = Kind == kReduceMax || Kind == kReduceMin;
  using Result = std::conditional_t<kIsExtreme, T, LaneOf<T>>;
  using V = Vector<Result>;
  static constexpr int kCount = kVectorBytes / sizeof(Result);
  static constexpr Result kIdentity = Kind == kReduceMax   ? lowest<Result>()
                                      : Kind == kReduceMin ? highest<Result>()
                                                           : Kind == kReduceProduct;

  // `a` is the total so far. An extreme skips NaN, as LiteRT's do.
  template <typename X>
  static AR_INLINE X join(X a, X b) {
    if constexpr (kIsExtreme && kIsFloat<T> && sizeof(X) == kVectorBytes) {
      return Kind == kReduceMax ? max_number(a, b) : min_number(a, b);
    } else if constexpr (kIsExtreme) {
      return Kind == kReduceMax ? max(a, b) : min(a, b);
    } else {
      return Kind == kReduceSum ? a + b : a * b;
    }
  }

  static AR_INLINE V read(const T* from) {
    if constexpr (sizeof(T) == sizeof(Result)) {
      return load<V>(from);
    } else {
      return load_wide(from);
    }
  }

  static AR_INLINE V read_part(const T* from, int count) {
    const U8 part = load_part<U8>(from, count * sizeof(T));
    return read((const T*)&part);
  }

  // Folds `count` runs of Width vectors, which lie `stride` apart, into `totals`.
  template <int Width>
  static AR_INLINE void gather(V (&totals)[Width], const T* in, int64_t count, int64_t stride) {
    for (V& total : totals) total = splat<V>(kIdentity);
    for (int64_t k = 0; k < count; ++k) {
      if constexpr (Width == 4 && sizeof(Result) == 4 * sizeof(T)) {
        const Quad x = load_quad(in + k * stride);
        AR_UNROLL for (int i = 0; i < 4; ++i) totals[i] = join(totals[i], x.part[i]);
      } else {
        AR_UNROLL for (int i = 0; i < Width; ++i) {
          totals[i] = join(totals[i], read(in + k * stride + i * kCount));
        }
      }
    }
  }

  template <int Width>
  static AR_INLINE void strip(Result* out, const T* in, int64_t count, int64_t stride) {
    V totals[Width];
    gather(totals, in, count, stride);
    AR_UNROLL for (int i = 0; i < Width; ++i) store(out + i * kCount, totals[i]);
  }

  // out[i] folds in[k * stride + i] for k below `count`, in that order.
  static AR_INLINE void across(Result* out, const T* in, int64_t count, int64_t stride,
                               int64_t width) {
    if (width < kCount) {
      V total = splat<V>(kIdentity);
      for (int64_t k = 0; k < count; ++k) total = join(total, read_part(in + k * stride, width));
      return store_part(out, total, width * sizeof(Result));
    }
    int64_t i = 0;
    for (; i + 4 * kCount <= width; i += 4 * kCount) strip<4>(out + i, in + i, count, stride);
    for (; i < width; i += kCount) {
      const int64_t start = min(i, width - kCount);
      strip<1>(out + start, in + start, count, stride);
    }
  }

  template <int Distance = kVectorBytes / 2>
  static AR_INLINE Result lanes(V x) {
    if constexpr (Distance < sizeof(Result)) {
      return x[0];
    } else if constexpr (Distance >= 4) {
      return lanes<Distance / 2>(join(x, (V)shuffle<partner<Distance / 4>>((I32)x, (I32)x)));
    } else {
      return lanes<Distance / 2>(join(x, (V)((U32)x >> 8 * Distance)));
    }
  }

  static AR_INLINE Result along(const T* in, int64_t count) {
    V totals[4];
    gather(totals, in, count / (4 * kCount), 4 * kCount);
    V total = join(join(totals[0], totals[1]), join(totals[2], totals[3]));
    int64_t i = count & -(4 * kCount);
    for (; i + kCount <= count; i += kCount) total = join(total, read(in + i));
    if (const int rest = count - i) {
      total = first_lanes<V>(rest) ? join(total, read_part(in + i, rest)) : total;
    }
    return lanes(total);
  }
};

// Where `value` first is, or the last place if it is nowhere.
template <typename T>
AR_INLINE int64_t find(const T* in, int64_t count, T value) {
  constexpr int kCount = kVectorBytes / sizeof(T);
  int64_t i = 0;
  while (i + kCount < count && !any((I32)(load<Vector<T>>(in + i) == value))) i += kCount;
  while (i + 1 < count && in[i] != value) ++i;
  return i;
}

}  // namespace
}  // namespace armrun
