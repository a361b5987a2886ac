// The contract between the runtime and a kernel.
//
// A kernel fills one window of its output. It does not allocate, start threads or ask which CPU it
// is on. It writes nothing outside the window, and reads nothing outside its operands unless its
// parameters say so. Python has checked every extent; the kernel checks indices that are data.
#pragma once

#include "program.h"

namespace armrun {

// What one thread knows while it runs a call.
struct Frame {
  char* const* slots;
  char* band[2];
  char* scratch;  // 64-byte aligned, and as large as the step asked for
  int64_t turn;   // of the enclosing repeat
  Status status;  // a kernel sets it to fail the run
};

using Kernel = void (*)(const void* params, Frame& frame, Window window);

// Each object of kernels exports one array of these, which ends with a null name.
struct Entry {
  const char* name;
  Kernel kernel;
};

// Internal linkage, here and in all kernels: the linker would otherwise keep one copy of an inline
// function, perhaps from an instruction set that this CPU lacks.
namespace {

template <typename T = char>
inline T* at(const Frame& frame, const Ref& ref) {
  const uint64_t band = ref.slot - kBandInput;
  const char* base = band < 2 ? frame.band[band] : frame.slots[ref.slot];
  return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(base) + ref.offset +
                              ref.walk * frame.turn);
}

template <typename Params, void (*Run)(const Params&, Frame&, Window)>
void erased(const void* params, Frame& frame, Window window) {
  Run(*static_cast<const Params*>(params), frame, window);
}

}  // namespace
}  // namespace armrun

#define AR_JOIN_(a, b) a##_##b
#define AR_JOIN(a, b) AR_JOIN_(a, b)
// The name of what this object exports, such as avx2_matrix.
#define AR_EXPORTED(family) AR_JOIN(AR_ISA, family)
