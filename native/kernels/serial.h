// The routines that run serially. Each is one item, and has no OpenCL form.
#pragma once

#include "images.h"
#include "kernel.h"
#include "vector.h"

namespace armrun {
namespace {

template <int Distance>
constexpr int lane_before(int lane, int count) {
  return lane < Distance ? count : lane - Distance;
}

template <int Distance = 1>
AR_INLINE I32 running_sums(I32 x) {
  if constexpr (Distance < kLanes)
    x = running_sums<2 * Distance>(x + shuffle<lane_before<Distance>>(x, I32{}));
  return x;
}

// Scratch holds the row above.
inline void integral(const RoutineParams& p, Frame& frame, Window) {
  const ptrdiff_t width = p.numbers.width, size = p.numbers.height * width;
  const uint8_t* in = at<uint8_t>(frame, p.first);
  int32_t *out = at<int32_t>(frame, p.output), *above = (int32_t*)frame.scratch;
  __builtin_memset(above, 0, 4 * width);
  for (ptrdiff_t row = 0; row < size; row += width) {
    ptrdiff_t x = 0;
    I32 total = {};
    for (; x + kLanes <= width; x += kLanes) {
      const I32 sums = running_sums(load_wide(in + row + x)),
                both = load<I32>(above + x) + sums + total;
      store(above + x, both), store(out + row + x, both);
      total += sums[kLanes - 1];
    }
    for (int32_t sum = total[0]; x < width; ++x) out[row + x] = above[x] += sum += in[row + x];
  }
}

// Calls visit(i) for each of `count` values that passes `test`. Few do.
template <typename T, typename Test, typename Visit>
AR_INLINE void for_passing(const T* x, int count, Test test, Visit visit) {
  constexpr int kCount = kVectorBytes / sizeof(T);
  for (int i = 0; i < count; i += kCount) {
    while (i + 2 * kCount < count && !any((I32)test(load<Vector<T>>(x + i), i))) i += kCount;
    const auto passes = test(load_part<Vector<T>>(x + i, min(count - i, kCount) * sizeof(T)), i);
    for (int word = 0; word < kVectorBytes / 8; ++word) {
      uint64_t bits = ((I64)passes)[word] & (sizeof(T) == 1 ? 0x0101010101010101 : 0x100000001);
      for (; bits; bits &= bits - 1) {
        const int at = i + (8 * word + __builtin_ctzll(bits) / 8) / sizeof(T);
        if (at < count) visit(at);
      }
    }
  }
}

// Makes 255 of each 1 that a chain of them joins to a 255, and 0 of the others. Scratch holds a
// stack, and a copy with a row of zeros above and below and one zero between its rows.
inline void trace_edges(const RoutineParams& p, Frame& frame, Window) {
  const ptrdiff_t height = p.numbers.height, width = p.numbers.width, line = width + 1;
  uint32_t* stack = (uint32_t*)frame.scratch;
  uint8_t* map = (uint8_t*)(stack + height * width) + line + 1;
  __builtin_memset(map - line - 1, 0, (height + 2) * line + 1);
  for (ptrdiff_t y = 0; y < height; ++y) {
    __builtin_memcpy(map + y * line, at(frame, p.first) + y * width, width);
  }
  const ptrdiff_t around[] = {-line - 1, -line, 1 - line, -1, 1, line - 1, line, line + 1};
  const auto is_reached = [&](U8 x, int i) {
    U8 most = {};
    AR_UNROLL for (ptrdiff_t step : around) most |= load<U8>(map + i + step);
    return (x == 1) & (most == 255);
  };
  for_passing(map, height * line, is_reached, [&](int start) {
    if (map[start] != 1) return;
    map[stack[0] = start] = 255;
    for (int size = 1; size;) {
      uint8_t* pixel = map + stack[--size];
      AR_UNROLL for (ptrdiff_t step : around) {
        if (pixel[step] == 1) pixel[step] = 255, stack[size++] = pixel + step - map;
      }
    }
  });
  uint8_t* out = at<uint8_t>(frame, p.output);
  for (ptrdiff_t y = 0; y < height; ++y, out += width, map += line) {
    for (ptrdiff_t x = 0; x < width; ++x) out[x] = map[x] == 255 ? 255 : 0;
  }
}

struct Point {
  uint32_t rank;  // falls as its score rises
  uint16_t x, y;
};

// A radix sort, which keeps the order of ties.
inline void sort_points(Point* points, Point* spare, int count) {
  for (int shift = 0; shift < 32; shift += 8) {
    Point *from = shift & 8 ? spare : points, *to = shift & 8 ? points : spare;
    int starts[257] = {};
    for (int i = 0; i < count; ++i) ++starts[(from[i].rank >> shift & 255) + 1];
    for (int k = 0; k < 256; ++k) starts[k + 1] += starts[k];
    for (int i = 0; i < count; ++i) to[starts[from[i].rank >> shift & 255]++] = from[i];
  }
}

// The `count` best scores above `limit` that are `distance` apart, as rows of x, y and score, and
// then their number. With `yes` only 3x3 peaks count. Rows of scores are `size` apart. The first
// score is at pixel `low`, and the next `high` further. Scratch holds two Points for each one
// found.
template <typename T>
void list_points(const RoutineParams& p, Frame& frame, Window) {
  const RoutineNumbers n = p.numbers;
  const T* scores = at<T>(frame, p.first);
  const int rim = n.yes, line = n.size, reach = n.distance > 1 ? n.distance : 0;
  Point *points = (Point*)frame.scratch, *end = points;
  for (int y = rim; y < n.height - rim; ++y) {
    const auto is_strong = [&](Vector<T> x, int) { return x > T(n.limit); };
    for_passing(scores + y * line + rim, n.width - 2 * rim, is_strong, [&](int i) {
      const T *x = scores + y * line + rim + i, *above = x - rim * line, *below = x + rim * line;
      const float score = *x + 0.0f;
      *end = {load<uint32_t>(&score) ^ (score < 0 ? 0 : INT32_MAX), uint16_t(rim + i), uint16_t(y)};
      if (!rim) return void(++end);
      const int beats_earlier = *x >= max(max(above[-1], above[0]), max(above[1], x[-1]));
      end += beats_earlier & (*x > max(max(below[-1], below[0]), max(below[1], x[1])));
    });
  }
  sort_points(points, end, end - points);
  uint8_t* is_taken = (uint8_t*)end;
  if (reach) __builtin_memset(is_taken, 0, n.height * n.width);
  float *out = at<float>(frame, p.output), *count = out + 3 * n.count;
  __builtin_memset(out, 0, (3 * n.count + 1) * sizeof(float));
  for (; points < end && out < count; ++points) {
    const int x = points->x, y = points->y;
    if (reach && is_taken[y * n.width + x]) continue;
    *out++ = n.low + x * n.high, *out++ = n.low + y * n.high, *out++ = scores[y * line + x];
    ++*count;
    for (int r = max(y - reach, 0); reach && r < min(y + reach + 1, n.height); ++r) {
      for (int c = max(x - reach, 0); c < min(x + reach + 1, n.width); ++c) {
        is_taken[r * n.width + c] |=
            (r - y) * (r - y) + (c - x) * (c - x) < n.distance * n.distance;
      }
    }
  }
}

}  // namespace
}  // namespace armrun
