// Parameters of the kernels of transformers. ir/transformer_primitives.py states their arithmetic.
#pragma once

#include "matrix.h"
#include "tensor.h"

// A window's rows are the input's. Without an `output`, a row passes through scratch.
struct NormParams {
  Ref input, output;
  DynamicQuantizeParams quantize;  // of the result, if it has an output
  const float* gain;               // both are padded to whole vectors, or null
  const float* bias;
  int64_t count;
  float epsilon;
  int32_t centred;
};

// Marks with a byte each tile of keys that a row of a mask does not hide. A window's rows are
// those.
struct MaskTilesParams {
  Ref input, output;
  int64_t keys, tile_keys;
  float hidden_below;
};

// Strides are in bytes. A row is a token or a key. A column of `cos` or `sin` is one of its halves.
struct Heads {
  Ref start;
  int64_t batch, group, head, row, column;
};

// A window's rows are runs of `tile_tokens` tokens, over all heads. If that is more than 1, the
// mask is dense along the tokens, and may be read to the end of their last vector.
struct AttentionParams {
  Heads query, key, value, mask, visible, cos, sin, output;
  int64_t groups, heads, tokens, keys, depth, width;
  int64_t tile_tokens, tile_keys, chunk_keys;
  float scale, cap;
};

// A window's rows are the input's. Its blocks are panels of a full tile's channels.
struct BlockDenseParams {
  Ref input;
  Epilogue out;         // whose `weight_sums` are floats, with the blocks' scales applied
  const char* weights;  // [panel][step][channel][4 bytes]; with 4 bits, a step's first 4 are low
  const char* scales;   // [panel][block][channel]
  int64_t depth, block_depth, outputs;
  int64_t scale_bytes;
};
