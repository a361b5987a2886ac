// Runs of bytes through a Mix or a table, for `blend`, `lookup` and the 8-bit epilogue.
// An output may be one of the inputs. Nothing outside the runs is touched.
#pragma once

#include "mix.h"
#include "vector.h"

namespace armrun {
namespace {

// `join` takes two I32 to one, which may lie outside the bounds.
template <typename Join>
AR_INLINE void join_bytes(const Mix& mix, const Byte* a, const Byte* b, Byte* out, int64_t count,
                          Join join) {
  const Bytes low = splat<Bytes>(Byte(mix.low)), high = splat<Bytes>(Byte(mix.high));
  const auto joined = [&](const Byte* left, const Byte* right) AR_INLINE_LAMBDA {
    Quad x = load_quad(left);
    const Quad y = load_quad(right);
    AR_UNROLL for (int i = 0; i < 4; ++i) x.part[i] = join(x.part[i], y.part[i]);
    return clamp(saturate_quad(x), low, high);
  };
  int64_t i = 0;
  for (; i + kVectorBytes <= count; i += kVectorBytes) store(out + i, joined(a + i, b + i));
  if (const int rest = count - i) {
    const Bytes left = load_part<Bytes>(a + i, rest), right = load_part<Bytes>(b + i, rest);
    store_part(out + i, joined((const Byte*)&left, (const Byte*)&right), rest);
  }
}

inline void mix_row(const Mix& mix, const Byte* a, const Byte* b, Byte* out, int64_t count) {
  const I32 first = splat<I32>(mix.first), second = splat<I32>(mix.second);
  const I32 bias = splat<I32>(mix.bias), shift = splat<I32>(mix.shift);
  if (mix.kind == kMixAdd) {
    return join_bytes(mix, a, b, out, count,
                      [=](I32 x, I32 y) { return (bias + x * first + y * second) >> shift; });
  }
  // A product is below 2^16, and any but 0 saturates at this scale. So the conversion is in range.
  const F32 scale = splat<F32>(clamp(mix.scale, -1024.0f, 1024.0f));
  join_bytes(mix, a, b, out, count, [=](I32 x, I32 y) {
    return round_to_int(to_float((x - first) * (y - second)) * scale) + bias;
  });
}

template <typename Change>
AR_INLINE void change_bytes(const uint8_t* in, uint8_t* out, int64_t count, const Change& change) {
  int64_t i = 0;
  for (; i + kVectorBytes <= count; i += kVectorBytes) store(out + i, change(load<U8>(in + i)));
  if (const int rest = count - i) store_part(out + i, change(load_part<U8>(in + i, rest)), rest);
}

inline void lookup_row(const uint8_t* table, const uint8_t* in, uint8_t* out, int64_t count) {
  change_bytes(in, out, count, ByteTable(table));
}

}  // namespace
}  // namespace armrun
