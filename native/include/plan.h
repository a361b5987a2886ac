// What Python hands to the runtime. Python reads the structs and enums of this folder from text
// that the library embeds, so they are declared once. Keep them plain: fixed-size numbers,
// pointers, arrays of literal length, and structs declared earlier.
#pragma once

#include <stdint.h>

// Where addresses start. A plan's inputs, outputs and variables have a slot each, after these.
// The two band slots point into the running thread's own memory.
enum Slot { kAbsolute, kArena, kBandInput, kBandOutput, kFirstExternal };

// The address slots[slot] + offset + walk * turn, in bytes. All zero means absent.
struct Ref {
  int64_t offset;
  int64_t walk;
  int64_t slot;
};

// A part of a step's output. Each kernel says what its rows and blocks are. Whichever way the
// whole is cut into windows, the same bytes are written, and each by one window only.
struct Window {
  int32_t row_begin, row_end;
  int32_t block_begin, block_end;
};

// One kernel on one window.
struct Call {
  void* kernel;
  void* params;
  Window window;
  int64_t band_input, band_output;  // where the band slots point, from the thread's scratch
  int64_t step;
};

enum Action { kCompute, kJump, kJumpUnless, kRepeat };

// A stage that computes has tasks, which may run side by side. A task is consecutive calls.
struct Stage {
  int32_t action;
  int32_t first_task, tasks;
  int32_t target;  // the stage that a jump goes to
  int32_t turns;
  Ref condition;
};

// kPaused asks for another call, which goes on: Python gets to see signals and to collect events.
enum Status { kDone, kPaused, kBadIndex, kDivisionByZero };

struct Event {
  int32_t step, thread;
  int64_t start_ns, end_ns;
};

// One instance of a compiled graph. Python owns all memory but the pool's.
struct Plan {
  Stage* stages;
  int32_t* tasks;  // each one's first call, and one more entry for the end
  Call* calls;
  char** slots;
  char* scratch;
  int64_t scratch_bytes;  // for each thread
  int32_t stage_count, threads;
  Event* events;  // null unless profiling
  int32_t event_capacity, event_count;
  int32_t position, turn;  // where a paused run goes on
  int32_t status, failed_step;
  void* pool;
};

// What packing must know about the kernels of one instruction set.
struct Traits {
  int32_t lanes;               // 32-bit lanes in a vector
  int32_t tile_vectors;        // the widest convolution tile
  int32_t byte_depth;          // 8-bit inputs that a convolution takes in one step
  int32_t byte_run;            // how many of those lie together in each channel's packed weights
  int32_t widens_bytes;        // 8-bit inputs are staged as int16
  int32_t unsigned_bytes;      // activations are uint8 and not int8
  int32_t pairs_overflow;      // two products are added in 16 bits
  int32_t avoids_conversions;  // requantization has forms for bounded sums; see dot_neon.h
};
