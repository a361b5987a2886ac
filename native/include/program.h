// A compiled program, as Python writes it and the runtime walks it. Python reads the structs and
// enums of this folder from text that the library embeds, so they are declared once. Keep them
// plain: fixed-size numbers, pointers, arrays of literal length, and structs declared earlier.
//
// A pointer takes 8 bytes on every machine: a 32-bit build pads it.
//
// A program is data. Its image holds the stages, the calls and the kernels' parameters, and no
// address: a tensor is a `Ref`, and a pointer is (slot << 40 | offset) until the image is linked.
#pragma once

#include <stdint.h>

// Where addresses start. The two band slots point into the running thread's own memory, and an
// offset in kKernels is an index into the image's names of kernels. From kFirstExternal on, each
// input, output and variable has a slot, and then each constant of the weight store.
enum Slot { kNoSlot, kArena, kBandInput, kBandOutput, kImage, kKernels, kFirstExternal };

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
  int32_t little_tasks;  // the last so many are small enough for little cores
  int32_t target;        // the stage that a jump goes to
  int32_t turns;
  int32_t may_pause;  // so much work ends here that the clock is worth a look
  Ref condition;
};

// The start of an image. Offsets count from here.
struct Program {
  int64_t image_bytes;
  int64_t relocations, relocation_count;  // the offset of each pointer, as an int64
  int64_t kernel_names, kernel_count;     // for each, the ISA's name and its own, as C strings
  Stage* stages;
  int32_t* tasks;  // each one's first call, and one more entry for the end
  Call* calls;
  int64_t stage_count, call_count;
  int64_t first_constant, slot_count;
  int64_t arena_bytes, scratch_bytes;  // whole pages with slack; each thread has its own scratch
};

// After kPaused, the caller gets to see signals and to collect events, and then resumes.
enum Status { kDone, kPaused, kBadIndex, kDivisionByZero };

struct Event {
  int32_t step, thread;
  int64_t start_ns, end_ns;
};

// One use of a linked program. The caller owns all memory but the pool's.
struct Execution {
  const Program* program;
  char** slots;
  char* scratch;
  void** pool;    // executions that take turns share one
  Event* events;  // null unless profiling
  int32_t threads;
  int32_t event_capacity, event_count;
  int32_t position, turn;  // where a paused run goes on
  int32_t status, failed_step;
};
