// Parameters of the kernels in kernels/matrix.cpp. ir/primitives.py states the arithmetic.
#pragma once

#include "mix.h"
#include "program.h"

// What becomes of the sums.
enum OutputStage {
  kFloats,
  kBytes,       // no scaled sum can leave int32
  kPlainBytes,  // kBytes under the further conditions of this ISA's `requantize_plain`
  kSmallBytes,  // likewise, of `requantize_small`
  kLargeBytes,
  kExactBytes,
  kSums,
  kHybrid,
};

// From kSilu on, and with any join but the first, pixels are revisited after they have been stored.
enum Activation { kNoActivation, kPrelu, kHardSwish, kSilu, kGelu, kGeluTanh };
enum Join { kAddBefore, kAddAfter, kMultiplyAfter };

// Arrays are per channel, and padded to whole tiles.
struct Epilogue {
  Ref output, residual, input_scales, input_zeros;
  int64_t output_step, residual_step;  // bytes from a pixel to the next
  void* bias;                          // what sums start from
  float* scales;
  int32_t* multipliers;
  int32_t* exponents;
  int32_t* weight_sums;
  float* offsets;  // added after scaling: a hybrid layer's bias, or see `requantize_plain`
  void* slopes;    // of the output's type
  uint8_t* table;
  int32_t output_stage, activation, join, revisits;
  int32_t scales_per_pixel;  // else per image
  int32_t zero_point, low, high;
  int32_t clamps_first, clamps_last;
  float first_clamp[2], last_clamp[2];
  Mix mix;
};

// An input image, and a kernel that slides over it.
struct Sliding {
  Ref input;
  int64_t image_step, row_step, pixel_step;  // bytes
  int32_t height, width, channels;
  int32_t output_height, output_width;
  int32_t size_y, size_x, stride_y, stride_x, dilation_y, dilation_x, top, left;
  int32_t span;  // the input columns under a row of a chunk, padding included
  int32_t zero;  // what padding holds
};

// A window's rows are the output's, over all images. Its blocks have `block_vectors` of channels.
//
// An output pixel reads `run_count` contiguous runs of its input. 8-bit runs are rounded up to
// whole steps, over zero weights, so up to a vector past the input may be read unless it is staged.
struct Conv {
  Sliding image;
  Epilogue out;
  Ref weights;        // [set][block][run][step][channel][a step's depth]
  int64_t set_bytes;  // 0 if all images share one set
  int64_t block_bytes;
  int32_t* runs;    // where each starts, from the pixel's first input
  int32_t* pixels;  // where each pixel of a chunk has its first input
  int8_t* ones;     // weights that sum a run; null unless the weights have a zero point
  int32_t weight_zero;
  int32_t run_count, run_bytes;
  int32_t outputs, block_vectors;
  int32_t chunk;         // pixels that are taken through all blocks together
  int32_t wraps;         // a chunk may go on in the next row
  int32_t staged_bytes;  // of the padded copy of a chunk's input; 0 to read it in place
  int32_t streams;       // the weights come from memory on every run
};

// Whether each block has three taps, and whether they also lie on neighbouring pixels' words.
enum Pattern { kAnyTaps, kThreeTaps, kSlidingTaps };

// A window's rows are the output's, over all images. The input is dense.
//
// Float weights are [size_y][size_x][channels padded to `pitch`]. For bytes, `pitch` is the words
// of a pixel in a plane, and kernels/depthwise.h explains the rest.
struct Depthwise {
  Sliding image;
  Epilogue out;
  void* weights;
  int32_t pitch;
  int32_t pass_rows, planes, plane_bytes, fold, pattern;
  int32_t* rows;       // [plane][slot]: input rows, from the pass's first
  int32_t* starts;     // [pass row][block]: its first tap, and one more entry for the end
  int32_t* taps;       // where a tap's words are in the planes
  int32_t* columns;    // where each vector of a folded pixel has its words
  uint8_t* zeros;      // a row of padding
  int32_t prefetches;  // for floats: the rows are too many to be in the cache
};

// A window's rows are rows of 4x4 tiles, over all images. The input's channels fill whole vectors.
struct Winograd {
  Sliding image;
  Epilogue out;
  Conv product;  // of one position. Its weights are [block][position][input][channel]
  float* zeros;  // a pixel of padding
};

// Copies as many rows as its window has from one band slot down to the other.
struct Move {
  int64_t row_bytes;
};

struct Peak {
  int64_t bytes;     // of scratch
  Ref work_per_row;  // the kernel says how many multiply-adds or bytes a row is, as an int64
};
