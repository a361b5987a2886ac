// Runs of bytes through a Mix or a table, for `blend`, `lookup` and the 8-bit epilogue.
// An output may be one of the inputs. Nothing outside the runs is touched.
#pragma once

#include "mixing.h"
#include "vector.h"

namespace armrun {
namespace {

inline void mix_row(const Mix& mix, const Byte* a, const Byte* b, Byte* out, int64_t count) {
  const Bytes low = splat<Bytes>(Byte(mix.low)), high = splat<Bytes>(Byte(mix.high));
  const auto each_vector = [=](auto join) AR_INLINE_LAMBDA {
    int64_t i = 0;
    for (; i + kVectorBytes <= count; i += kVectorBytes) {
      store(out + i, clamp<Bytes>(join(a + i, b + i), low, high));
    }
    if (const int rest = count - i) {
      const Bytes left = load_part<Bytes>(a + i, rest), right = load_part<Bytes>(b + i, rest);
      store_part(out + i, clamp<Bytes>(join((const Byte*)&left, (const Byte*)&right), low, high),
                 rest);
    }
  };
  mix.kind == kMixAdd ? with_sum(mix, each_vector) : with_product(mix, each_vector);
}

template <typename Change>
AR_INLINE void change_bytes(const uint8_t* in, uint8_t* out, int64_t count, const Change& change) {
  int64_t i = 0;
  for (; i + kVectorBytes <= count; i += kVectorBytes) store(out + i, change(load<U8>(in + i)));
  if (const int rest = count - i) store_part(out + i, change(load_part<U8>(in + i, rest)), rest);
}

inline void lookup_row(const uint8_t* table, const uint8_t* in, uint8_t* out, int64_t count) {
  change_bytes(in, out, count, ByteTable{table});
}

}  // namespace
}  // namespace armrun
