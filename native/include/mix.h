// The arithmetic that joins two bytes, shared by `blend` and by the 8-bit epilogue.
#pragma once

#include <stdint.h>

enum MixKind { kNoMix, kMixAdd, kMixMultiply };

// As `Mix` in ir/primitives.py. The bytes have the ISA's own type.
struct Mix {
  int32_t kind;
  int32_t first, second, bias, low, high, shift;
  float scale;
};
