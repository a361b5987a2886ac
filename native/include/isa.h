// What the compiler must know about the kernels of an instruction set.
#pragma once

#include <stdint.h>

// One numeric format of matrix product, as simd/dot.h computes it.
struct GemmTraits {
  int32_t tile_vectors;    // the widest tile
  int32_t depth;           // inputs that a step takes
  int32_t run;             // how many of those lie together in each channel's packed weights
  int32_t staged_bytes;    // of an input as the step reads it, which may be wider than in memory
  int32_t pairs_overflow;  // two products are added in 16 bits
};

struct Traits {
  char name[16];
  int32_t lanes;               // 32-bit lanes in a vector
  int32_t unsigned_bytes;      // activations are uint8 and not int8
  int32_t avoids_conversions;  // requantization has forms for bounded sums; see dot_neon.h
  GemmTraits f32, i8;
  GemmTraits f16, bf16;  // zeros if no CPU of this instruction set has the format
};
