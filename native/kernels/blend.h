// `blend` and `lookup`. A window's rows are runs of `part` bytes.
#pragma once

#include "bytes.h"
#include "kernel.h"
#include "plane.h"
#include "tensor.h"

namespace armrun {
namespace {

// Where `b` repeats, a part is a whole number of its periods, which are laid out in scratch.
inline void blend(const BlendParams& p, Frame& frame, Window window) {
  const int64_t begin = window.row_begin * p.part, end = min(window.row_end * p.part, p.count);
  const Byte *a = at<Byte>(frame, p.a), *b = at<Byte>(frame, p.b);
  Byte* out = at<Byte>(frame, p.output);
  if (p.period == p.count) return mix_row(p.mix, a + begin, b + begin, out + begin, end - begin);
  if (p.part > p.period) {
    const bool is_scalar = p.period == 1;
    copy_plane(frame.scratch, {p.period, 1}, (const char*)b, {0, !is_scalar},
               is_scalar ? 1 : p.part / p.period, is_scalar ? p.part : p.period, 1);
    b = (const Byte*)frame.scratch;
  }
  for (int64_t i = begin; i < end; i += p.part) {
    mix_row(p.mix, a + i, b, out + i, min(p.part, end - i));
  }
}

inline void lookup(const LookupParams& p, Frame& frame, Window window) {
  const int64_t begin = window.row_begin * p.part, end = min(window.row_end * p.part, p.count);
  const uint8_t* in = at<uint8_t>(frame, p.input) + begin;
  uint8_t* out = at<uint8_t>(frame, p.output) + begin;
  if (p.table) return lookup_row(p.table, in, out, end - begin);
  change_bytes(in, out, end - begin, [](U8 x) { return x ^ 0x80; });
}

}  // namespace
}  // namespace armrun
