// Runs a map's program over its views. A window's rows are the tiles, in order.
//
// The machine has one accumulator: a chunk of eight vectors, which stays in registers as the
// arguments of each instruction's tail call to the next. Other operands are in memory, as a dense
// chunk or as one number. A chunk of int64 does not fit the registers, and lives in `spill`.
#pragma once

#include "copy.h"

namespace armrun {
namespace {

constexpr int kChunkVectors = 8;
constexpr int kChunk = kChunkVectors * kLanes;

struct Machine {
  alignas(64) char spill[kChunk * 8];
  int count;  // of the chunk's lanes that are in use
  Status status;
};

using Run = void (*)(const MapInstruction* instruction, const MapCursor* cursors, int64_t position,
                     Machine* machine, I32, I32, I32, I32, I32, I32, I32, I32);

// What an instruction works on.
struct State {
  const MapInstruction& instruction;
  const MapCursor* cursors;
  int64_t position;
  Machine& machine;
  I32 x[kChunkVectors];

  template <typename T = char>
  AR_INLINE T* address(const MapOperand& operand) const {
    return (T*)(uintptr_t(cursors[operand.base].base) + operand.offset + operand.step * position);
  }

  template <typename V>
  static constexpr bool kIsSpilled = sizeof(V{}[0]) == 8;

  // Sets each vector of the accumulator to change(vector, its number).
  template <typename V, typename Change>
  AR_INLINE void update(Change change) {
    if constexpr (kIsSpilled<V>) {
      V* wide = (V*)machine.spill;
      for (int i = 0; i < 2 * kChunkVectors; ++i) wide[i] = change(wide[i], i);
    } else {
      AR_UNROLL for (int i = 0; i < kChunkVectors; ++i) x[i] = (I32)change((V)x[i], i);
    }
  }

  // Sets the lanes in use to change(lane, its number), one at a time.
  template <typename From, typename To, typename Change>
  AR_INLINE void update_lanes(Change change) {
    // Lanes that widen start in the upper half, so that none is overwritten before it is read.
    char* from = machine.spill + (sizeof(To) > sizeof(From)) * 4 * kChunk;
    if (sizeof(From) == 4) {
      AR_UNROLL for (int i = 0; i < kChunkVectors; ++i) store(from + i * kVectorBytes, x[i]);
    }
    for (int i = 0, count = machine.count; i < count; ++i) {
      store<To>(machine.spill + i * sizeof(To), change(load<From>(from + i * sizeof(From)), i));
    }
    AR_UNROLL for (int i = 0; i < kChunkVectors; ++i) {
      x[i] = sizeof(To) == 4 ? load<I32>(machine.spill + i * kVectorBytes) : I32{};
    }
  }
};

template <void (*Body)(State&)>
void threaded(const MapInstruction* instruction, const MapCursor* cursors, int64_t position,
              Machine* machine, I32 x0, I32 x1, I32 x2, I32 x3, I32 x4, I32 x5, I32 x6, I32 x7) {
  State s = {*instruction, cursors, position, *machine, {x0, x1, x2, x3, x4, x5, x6, x7}};
  Body(s);
  Run(instruction[1].run)(instruction + 1, cursors, position, machine, s.x[0], s.x[1], s.x[2],
                          s.x[3], s.x[4], s.x[5], s.x[6], s.x[7]);
}

// The last instruction of every program.
inline void finish(const MapInstruction*, const MapCursor*, int64_t, Machine*, I32, I32, I32, I32,
                   I32, I32, I32, I32) {}

AR_INLINE void run_chunk(const MapParams& p, MapCursor* cursors, int64_t position,
                         Machine& machine) {
  const I32 x = {};
  Run(p.program->run)(p.program, cursors, position, &machine, x, x, x, x, x, x, x, x);
}

// Less than a chunk is left, so the views that are reached directly go through scratch.
AR_INLINE void run_tail(const MapParams& p, char* scratch, int64_t position, Machine& machine) {
  MapCursor* cursors = (MapCursor*)scratch;
  const auto redirect = [&](int64_t v) {
    char*& base = cursors[kBaseViews + v].base;
    const int64_t skipped = position * p.views[v].strided.item_bytes;
    char* tail = base + skipped;
    base = (char*)(uintptr_t(scratch) + p.views[v].staging - skipped);
    return tail;
  };
  const int64_t last = p.view_count - 1;
  for (int64_t v = 0; v < last; ++v) {
    if (p.views[v].reach != kReachDirect) continue;
    const int bytes = machine.count * p.views[v].strided.item_bytes;
    const char* from = redirect(v);
    char* to = scratch + p.views[v].staging;
    for (int i = 0; i < bytes; i += kVectorBytes) {
      store(to + i, load_part<U8>(from + i, min(bytes - i, kVectorBytes)));
    }
  }
  char* out = p.views[last].reach == kReachDirect ? redirect(last) : nullptr;
  const int bytes = out ? machine.count * p.views[last].strided.item_bytes : 0;
  const char* results = scratch + p.views[last].staging;
  run_chunk(p, cursors, position, machine);
  for (int i = 0; i < bytes; i += kVectorBytes) {
    store_part(out + i, load<U8>(results + i), min(bytes - i, kVectorBytes));
  }
}

inline void map(const MapParams& p, Frame& frame, Window window) {
  Machine machine;
  machine.status = kDone;
  MapCursor* cursors = (MapCursor*)frame.scratch;
  cursors[kBaseImage].base = frame.slots[kImage], cursors[kBaseScratch].base = frame.scratch;
  bool is_first = true;
  const int64_t shift = bytes_of(frame, p.shift);
  for_tiles(p.tiling, window, [&](Patch patch) AR_INLINE_LAMBDA {
    const int64_t last = p.view_count - 1;
    for (int64_t v = 0; v <= last; ++v) {
      const MapView& view = p.views[v];
      MapCursor& cursor = cursors[kBaseViews + v];
      char* source = corner(frame, p.tiling, view.strided, patch) + (v == last ? shift : 0);
      if (view.reach != kReachStaged) {
        cursor.base = source;
        continue;
      }
      // A view that repeats, such as a number for each channel, is staged once.
      const bool is_there = !is_first && cursor.source == source && cursor.rows >= patch.rows &&
                            cursor.columns == patch.columns;
      if (is_there) continue;
      cursor = {frame.scratch + view.staging, source, patch.rows, patch.columns};
      const int64_t item = view.strided.item_bytes;
      if (v == last) continue;
      copy_plane(cursor.base, {patch.columns * item, item}, source, steps_of(view.strided),
                 patch.rows, patch.columns, item);
    }
    is_first = false;
    const int64_t size = patch.rows * patch.columns, whole = size & -kChunk;
    machine.count = kChunk;
    for (int64_t i = 0; i < whole; i += kChunk) run_chunk(p, cursors, i, machine);
    if ((machine.count = size - whole)) run_tail(p, frame.scratch, whole, machine);
    if (const MapView& view = p.views[last]; view.reach == kReachStaged) {
      const MapCursor& cursor = cursors[kBaseViews + last];
      const int64_t item = view.strided.item_bytes;
      copy_plane((char*)cursor.source, steps_of(view.strided), cursor.base,
                 {patch.columns * item, item}, patch.rows, patch.columns, item);
    }
  });
  if (machine.status != kDone) frame.status = machine.status;
}

}  // namespace
}  // namespace armrun
