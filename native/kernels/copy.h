// Copies between strided views. A window's rows are the tiles, in order.
#pragma once

#include "kernel.h"
#include "plane.h"
#include "tensor.h"

namespace armrun {
namespace {

struct Patch {
  int64_t plane, row, column, rows, columns;
};

template <typename Visit>
AR_INLINE void for_tiles(const Tiling& t, Window window, Visit visit) {
  int64_t plane = 0, row = 0, column = 0;
  if (const uint32_t first = window.row_begin) {
    const uint32_t across = (t.columns - 1) / t.tile_columns + 1;
    const uint32_t down = (t.rows - 1) / t.tile_rows + 1;
    plane = first / across / down;
    row = first / across % down * t.tile_rows;
    column = first % across * t.tile_columns;
  }
  for (int tile = window.row_begin; tile < window.row_end; ++tile) {
    visit(Patch{plane, row, column, min(t.tile_rows, t.rows - row),
                min(t.tile_columns, t.columns - column)});
    if ((column += t.tile_columns) < t.columns) continue;
    column = 0;
    if ((row += t.tile_rows) >= t.rows) row = 0, ++plane;
  }
}

AR_INLINE char* corner(const Frame& frame, const Tiling& t, const Strided& view, Patch patch) {
  int64_t offset = patch.row * view.row_bytes + patch.column * view.column_bytes;
  for (int64_t axis = t.outer_rank - 1; axis > 0; --axis) {
    offset += patch.plane % t.outer_sizes[axis] * view.outer_bytes[axis];
    patch.plane /= t.outer_sizes[axis];
  }
  if (patch.plane) offset += patch.plane * view.outer_bytes[0];
  return at(frame, view.start) + offset;
}

AR_INLINE Steps steps_of(const Strided& view) { return {view.row_bytes, view.column_bytes}; }

AR_INLINE int64_t bytes_of(const Frame& frame, const Shift& shift) {
  return shift.items.slot ? *at<int32_t>(frame, shift.items) * shift.item_bytes : 0;
}

inline void copy(const CopyParams& p, Frame& frame, Window window) {
  if (p.is_whole && at(frame, p.input.start) == at(frame, p.output.start)) return;
  const int64_t shift = bytes_of(frame, p.shift);
  for_tiles(p.tiling, window, [&](Patch patch) {
    copy_plane(corner(frame, p.tiling, p.output, patch) + shift, steps_of(p.output),
               corner(frame, p.tiling, p.input, patch), steps_of(p.input), patch.rows,
               patch.columns, p.input.item_bytes);
  });
}

}  // namespace
}  // namespace armrun
