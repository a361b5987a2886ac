// Image filters. A window's rows are the output's.
//
// Each takes two passes. The first goes down the image's columns, and leaves lines in scratch: one
// for a separable filter, and else one for each distinct column of weights or each rank of a
// median. The lines get their left and right borders, and the second pass goes across them.
#pragma once

#include "images.h"
#include "kernel.h"
#include "vector.h"

namespace armrun {
namespace {

constexpr int kMostFilterRows = 31;

// Calls `visit(count, at, bytes)` for `Vectors` vectors of pixels at a time, and for the rest one
// by one. Those have only `bytes`.
template <int Vectors, typename Visit>
AR_INLINE void for_pixels(int64_t size, Visit visit) {
  constexpr int64_t kBlock = Vectors * kVectorBytes;
  int64_t i = 0;
  for (; i + kBlock <= size; i += kBlock) visit(Constant<Vectors>(), i, kVectorBytes);
  for (; i < size; i += kVectorBytes) visit(Constant<1>(), i, min<int64_t>(size - i, kVectorBytes));
}

// The pass across reads only scratch, so meanwhile it fetches the row that comes `next`.
AR_INLINE void prefetch(const uint8_t* from, int bytes) {
  AR_UNROLL for (int i = 0; i < bytes; i += 64) __builtin_prefetch(from + i);
}

template <typename Lane>
AR_INLINE Vector<Lane> load_pixels(const uint8_t* from) {
  if constexpr (sizeof(Lane) == 1) return load<U8>(from);
  if constexpr (sizeof(Lane) == 2) return load_words(from);
  if constexpr (sizeof(Lane) == 4) return load_wide(from);
}

template <int Kind, typename V>
AR_INLINE V taken_in(V total, V x, V weight) {
  if constexpr (Kind == kFilterSum) return total + x * weight;
  return Kind == kFilterMin ? min(total, x) : max(total, x);
}

template <int Kind, typename Lane>
constexpr Lane kFilterStart = Kind == kFilterMin ? 255 : 0;

// Eight sums stay in registers on every instruction set.
template <typename Lane>
constexpr int kFilterVectors = sizeof(Lane) == 4 ? 2 : 4;

template <int Kind, typename Lane>
void filter_down(const FilterParams& p, const uint8_t* const* rows, const int32_t* weights,
                 Lane* line, const uint8_t* out) {
  using V = Vector<Lane>;
  constexpr int kCount = kVectorBytes / sizeof(Lane);
  const int row_count = p.rows;
  // The commonest column has a loop of its own.
  if (Kind == kFilterSum && row_count == 3 && weights[0] == weights[2] && p.row_size >= kCount) {
    const uint8_t *above = rows[0], *here = rows[1], *below = rows[2];
    const V outer = splat<V>(Lane(weights[0])), inner = splat<V>(Lane(weights[1]));
    const auto sum = [&](ptrdiff_t i) AR_INLINE_LAMBDA {
      __builtin_prefetch(out + 2 * i);
      const V ends = load_pixels<Lane>(above + i) + load_pixels<Lane>(below + i);
      store(line + i, ends * outer + load_pixels<Lane>(here + i) * inner);
    };
    const ptrdiff_t last = p.row_size - kCount;
    _Pragma("GCC unroll 4") for (ptrdiff_t i = 0; i < last; i += kCount) sum(i);
    return sum(last);
  }
  for_pixels<kFilterVectors<Lane>>(p.row_size, [&](auto n, int64_t i, int bytes) AR_INLINE_LAMBDA {
    constexpr int kSums = n.value * sizeof(Lane);
    if (p.output_bytes == 2) prefetch(out + 2 * i, 2 * n.value * kVectorBytes);
    V sums[kSums];
    AR_UNROLL for (V& sum : sums) sum = splat<V>(kFilterStart<Kind, Lane>);
    for (int r = 0; r < row_count; ++r) {
      if (!weights[r]) continue;
      const V weight = splat<V>(Lane(weights[r]));
      const U8 part = n.value > 1 ? U8{} : load_part<U8>(rows[r] + i, bytes);
      const uint8_t* from = n.value > 1 ? rows[r] + i : (const uint8_t*)&part;
      AR_UNROLL for (int j = 0; j < kSums; ++j) {
        sums[j] = taken_in<Kind>(sums[j], load_pixels<Lane>(from + j * kCount), weight);
      }
    }
    AR_UNROLL for (int j = 0; j < kSums; ++j) store(line + i + j * kCount, sums[j]);
  });
}

AR_INLINE U16 divided(const FilterParams& p, U16 sum) {
  const auto quotient = [&](U16 size) AR_INLINE_LAMBDA {
    return high_words(size + uint16_t(p.bias), splat<U16>(uint16_t(p.multiplier))) >> p.shift;
  };
  if (!p.is_signed) return quotient(sum);
  const U16 sign = (U16)((I16)sum >> 15);
  return (quotient((sum ^ sign) - sign) ^ sign) - sign;
}

// The half keeps a whole quotient from landing just below itself.
AR_INLINE I32 divided(const FilterParams& p, I32 sum) {
  using Doubles = Vector<double, kLanes>;
  const Doubles size = __builtin_convertvector((sum < 0 ? -sum : sum) + p.bias, Doubles);
  const I32 quotient = __builtin_convertvector((size + 0.5) * (1.0 / p.divisor), I32);
  return sum < 0 ? -quotient : quotient;
}

// Stores the first `count` of the results for one vector of pixels, as elements of `item` bytes.
AR_INLINE void put_results(char* to, const U8* x, int, int count) { store_part(to, x[0], count); }

AR_INLINE void put_results(char* to, const U16* x, int item, int count) {
  if (item == 1) return store_part(to, saturate_words((I16)x[0], (I16)x[1]), count);
  store_part(to, x[0], min(2 * count, kVectorBytes));
  if (2 * count > kVectorBytes) store_part(to + kVectorBytes, x[1], 2 * count - kVectorBytes);
}

AR_INLINE void put_results(char* to, const I32* x, int item, int count) {
  if (item == 4) {
    for (int j = 0; j * kLanes < count; ++j) {
      store_part(to + j * kVectorBytes, x[j], 4 * min(count - j * kLanes, kLanes));
    }
    return;
  }
  const auto narrow = [&](int j) { return clamp(x[j], splat<I32>(-32768), splat<I32>(32767)); };
  const U16 words[] = {low_words(narrow(0), narrow(1)), low_words(narrow(2), narrow(3))};
  put_results(to, words, item, count);
}

template <int Kind, typename Lane>
void filter_across(const FilterParams p, const char* scratch, char* out, const uint8_t* next) {
  using V = Vector<Lane>;
  for_pixels<kFilterVectors<Lane>>(p.row_size, [&](auto n, int64_t i, int bytes) AR_INLINE_LAMBDA {
    constexpr int kSums = n.value * sizeof(Lane);
    prefetch(next + i, n.value * kVectorBytes);
    V sums[kSums];
    AR_UNROLL for (V& sum : sums) sum = splat<V>(kFilterStart<Kind, Lane>);
    const auto take = [&](const FilterTap* tap) AR_INLINE_LAMBDA {
      const V weight = splat<V>(Lane(tap->weight));
      const char* from = scratch + tap->offset + i * sizeof(Lane);
      AR_UNROLL for (int j = 0; j < kSums; ++j) {
        sums[j] = taken_in<Kind>(sums[j], load<V>(from + j * kVectorBytes), weight);
      }
    };
    if (p.tap_count) take(p.across);  // on its own, so that nothing is added to zeros
    for (int k = 1; k < p.tap_count; ++k) take(p.across + k);
    if constexpr (Kind == kFilterSum) {
      if (p.divisor > 1) {
        AR_UNROLL for (V& sum : sums) sum = divided(p, sum);
      }
    }
    AR_UNROLL for (int j = 0; j < n.value; ++j) {
      char* to = out + (i + j * kVectorBytes) * p.output_bytes;
      put_results(to, sums + j * sizeof(Lane), p.output_bytes, bytes);
    }
  });
}

// Sorting networks. The compiler drops the halves of exchanges that nothing reads.
template <int Size>
AR_INLINE void sort_vectors(U8 (&x)[Size]) {
  constexpr int kThree[][2] = {{0, 1}, {1, 2}, {0, 1}};
  constexpr int kFive[][2] = {{0, 1}, {3, 4}, {2, 4}, {2, 3}, {0, 3},
                              {0, 2}, {1, 4}, {1, 3}, {1, 2}};
  AR_UNROLL for (int i = 0; i < (Size == 3 ? 3 : 9); ++i) {
    const int* pair = Size == 3 ? kThree[i] : kFive[i];
    const U8 a = x[pair[0]], b = x[pair[1]];
    x[pair[0]] = min(a, b), x[pair[1]] = max(a, b);
  }
}

template <int Size>
void median_down(const FilterParams p, const uint8_t* const* rows, uint8_t* lines) {
  for_pixels<1>(p.row_size, [&](auto, int64_t i, int bytes) AR_INLINE_LAMBDA {
    U8 column[Size];
    AR_UNROLL for (int r = 0; r < Size; ++r) column[r] = load_part<U8>(rows[r] + i, bytes);
    sort_vectors(column);
    AR_UNROLL for (int r = 0; r < Size; ++r) store(lines + r * p.line_bytes + i, column[r]);
  });
}

// With its columns and then its rows sorted, a 3x3 window has its median on the rising diagonal.
// That of a 5x5 window lies between the diagonal's median and the extremes of its two neighbours.
template <int Size>
void median_across(const FilterParams p, const uint8_t* lines, char* out, const uint8_t* next) {
  for_pixels<1>(p.row_size, [&](auto, int64_t i, int bytes) AR_INLINE_LAMBDA {
    prefetch(next + i, kVectorBytes);
    U8 diagonal[Size], below = {}, above = ~U8{};
    AR_UNROLL for (int r = 0; r < Size; ++r) {
      const uint8_t* from = lines + r * p.line_bytes + i - Size / 2 * p.channels;
      U8 row[Size];
      AR_UNROLL for (int c = 0; c < Size; ++c) row[c] = load<U8>(from + c * p.channels);
      sort_vectors(row);
      diagonal[r] = row[Size - 1 - r];
      if (Size == 5 && r < Size - 1) below = max(below, row[Size - 2 - r]);
      if (Size == 5 && r > 0) above = min(above, row[Size - r]);
    }
    sort_vectors(diagonal);
    U8 last[] = {below, diagonal[Size / 2], above};
    if (Size == 5) sort_vectors(last);
    store_part(out + i, last[1], bytes);
  });
}

template <typename Lane>
AR_INLINE void add_borders(const FilterParams& p, Lane* line, Lane constant) {
  const int64_t channels = p.channels, size = p.row_size;
  for (int64_t i = 0; i < p.columns / 2 * channels; ++i) {
    line[-1 - i] = p.outside ? constant : line[channels - 1 - i];
    line[size + i] = p.outside ? constant : line[size + i - channels];
  }
}

template <int Kind, typename Lane>
void filter_with(const FilterParams& p, Frame& frame, Window window) {
  const uint8_t* image = at<uint8_t>(frame, p.input);
  const auto line = [&](int k) {
    return (Lane*)(frame.scratch + k * p.line_bytes + p.margin_bytes);
  };
  for (int64_t row = window.row_begin; row < window.row_end; ++row) {
    const int64_t middle = row * p.row_step + ((p.height - 1) & (p.row_step - 1));
    const uint8_t* rows[kMostFilterRows];
    for (int r = 0; r < p.rows; ++r) {
      const int64_t wanted = middle + r - p.rows / 2,
                    nearest = clamp<int64_t>(wanted, 0, p.height - 1);
      rows[r] = p.outside && wanted != nearest ? p.outside : image + nearest * p.row_size;
    }
    char* out = at(frame, p.output) + row * p.row_size * p.output_bytes;
    if constexpr (Kind == kFilterMedian) {
      (p.rows == 3 ? median_down<3> : median_down<5>)(p, rows, line(0));
    }
    for (int k = 0; k < p.line_count; ++k) {
      const int32_t* weights = p.down + k * (p.rows + 1);
      if constexpr (Kind != kFilterMedian)
        filter_down<Kind>(p, rows, weights, line(k), (uint8_t*)out);
      add_borders<Lane>(p, line(k), weights[p.rows]);
    }
    const uint8_t* next = image + min<int64_t>(middle + p.rows / 2 + 1, p.height - 1) * p.row_size;
    if constexpr (Kind == kFilterMedian) {
      (p.rows == 3 ? median_across<3> : median_across<5>)(p, line(0), out, next);
    } else {
      filter_across<Kind, Lane>(p, frame.scratch, out, next);
    }
  }
}

inline void filter(const FilterParams& p, Frame& frame, Window window) {
  if (p.kind == kFilterMin) return filter_with<kFilterMin, uint8_t>(p, frame, window);
  if (p.kind == kFilterMax) return filter_with<kFilterMax, uint8_t>(p, frame, window);
  if (p.kind == kFilterMedian) return filter_with<kFilterMedian, uint8_t>(p, frame, window);
  if (p.lane_bytes == 2) return filter_with<kFilterSum, uint16_t>(p, frame, window);
  filter_with<kFilterSum, int32_t>(p, frame, window);
}

}  // namespace
}  // namespace armrun
