// Bilinear resizing. A window's rows are the output's, image after image.
//
// Scratch holds two input rows that are already resized along x, in 32-bit lanes, and after them
// one widened input row. Each has room to spare, so pixels of any depth move as whole vectors.
#pragma once

#include "kernel.h"
#include "reduction_loops.h"

namespace armrun {
namespace {

// The weights of a tap's two samples.
template <typename Lane>
struct Shares {
  Vector<Lane> low, high;

  AR_INLINE Shares(const ResizeTap& tap, int bits) {
    const Lane weight = load<Lane>(&tap.weight);
    low = splat<Vector<Lane>>((1 << bits) - weight), high = splat<Vector<Lane>>(weight);
  }

  AR_INLINE Vector<Lane> of(const Lane* first, const Lane* second) const {
    return load<Vector<Lane>>(first) * low + load<Vector<Lane>>(second) * high;
  }
};

template <typename T>
AR_NOINLINE void stretch(const ResizeParams& p, LaneOf<T>* line, const T* in, LaneOf<T>* wide) {
  const int64_t channels = p.channels, size = p.input_width * channels;
  const int bits = p.bits, offset = p.offset;
  for (int64_t i = 0; i < size; ++i) wide[i] = kIsFloat<T> ? in[i] : in[i] + offset;
  for (const ResizeTap *tap = p.columns, *end = tap + p.width; tap < end; ++tap, line += channels) {
    const Shares<LaneOf<T>> shares(*tap, bits);
    const LaneOf<T>*low = wide + tap->low * channels, *high = wide + tap->high * channels;
    for (int64_t c = 0; c < channels; c += kLanes) store(line + c, shares.of(low + c, high + c));
  }
}

// One vector of the output from two stretched lines.
AR_INLINE F32 between(const Shares<float>& shares, const float* top, const float* bottom, int,
                      int) {
  return shares.of(top, bottom);
}

AR_INLINE U8 between(const Shares<int32_t>& shares, const int32_t* top, const int32_t* bottom,
                     int bits, int offset) {
  Quad x;
  AR_UNROLL for (int i = 0; i < 4; ++i) {
    const I32 sum = shares.of(top + i * kLanes, bottom + i * kLanes);
    x.part[i] = (sum + (sum >> 31) + (1 << 2 * bits >> 1)) >> splat<I32>(2 * bits);
  }
  return low_bytes(x) - uint8_t(offset);
}

template <typename T>
void resize_with(const ResizeParams& p, Frame& frame, Window window) {
  using Lane = LaneOf<T>;
  constexpr int kCount = kVectorBytes / sizeof(T);
  const int64_t size = p.width * p.channels, input_size = p.input_width * p.channels;
  const int bits = p.bits, offset = p.offset;
  int64_t held[2] = {-1, -1};
  const auto line = [&](int64_t wanted, int64_t spared) {
    const int slot = held[0] == wanted ? 0 : held[1] == wanted || held[0] == spared;
    Lane* stretched = (Lane*)(frame.scratch + slot * p.line_bytes);
    if (held[slot] != wanted) {
      const T* in = at<T>(frame, p.input) + wanted * input_size;
      stretch(p, stretched, in, (Lane*)(frame.scratch + 2 * p.line_bytes));
      held[slot] = wanted;
    }
    return stretched;
  };
  for (int64_t row = window.row_begin; row < window.row_end; ++row) {
    const ResizeTap& tap = p.rows[row % p.height];
    const int64_t first = row / p.height * p.input_height;
    const Lane* top = line(first + tap.low, first + tap.high);
    const Lane* bottom = line(first + tap.high, first + tap.low);
    const Shares<Lane> shares(tap, bits);
    T* out = at<T>(frame, p.output) + row * size;
    int64_t i = 0;
    for (; i + kCount <= size; i += kCount) {
      store(out + i, between(shares, top + i, bottom + i, bits, offset));
    }
    store_part(out + i, between(shares, top + i, bottom + i, bits, offset), (size - i) * sizeof(T));
  }
}

inline void resize(const ResizeParams& p, Frame& frame, Window window) {
  if (p.element == kFloat32) return resize_with<float>(p, frame, window);
  (p.element == kInt8 ? resize_with<int8_t> : resize_with<uint8_t>)(p, frame, window);
}

}  // namespace
}  // namespace armrun
