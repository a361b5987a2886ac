// Parameters of the kernels in kernels/tensor.cpp. ir/primitives.py states the arithmetic,
// and each kernel's header says what the rows and blocks of its window are.
#pragma once

#include "mix.h"
#include "program.h"

enum Element { kFloat32, kInt8, kUint8, kInt16, kInt32, kInt64 };
enum Reduction {
  kReduceSum,
  kReduceProduct,
  kReduceMax,
  kReduceMin,
  kReduceArgmax,
  kReduceArgmin,
  kReduceSet
};

// A shape of any rank as planes of `rows` by `columns`, each cut into tiles.
struct Tiling {
  const int64_t* outer_sizes;
  int64_t outer_rank;
  int64_t rows, columns, tile_rows, tile_columns;
};

// A view over a Tiling.
struct Strided {
  Ref start;
  const int64_t* outer_bytes;
  int64_t row_bytes, column_bytes, item_bytes;
};

// The output starts `item_bytes` times an int32 further on.
struct Shift {
  Ref items;
  int64_t item_bytes;
};

struct CopyParams {
  Tiling tiling;
  Strided input, output;
  Shift shift;
  int64_t is_whole;  // both views are, so there is nothing to do if they start together
};

// How a map reaches one tile of a view: as a dense run, as one number, or through a dense copy.
enum Reach { kReachDirect, kReachScalar, kReachStaged };

struct MapView {
  Strided strided;
  int64_t reach;
  int64_t staging;  // an offset in scratch, with room for a tile if staged, and else for a chunk
};

// The address bases[base] + offset + step * position. The views' bases follow these two.
enum MapBase { kBaseImage, kBaseScratch, kBaseViews };
struct MapOperand {
  int64_t offset, step;
  int32_t base, is_scalar;
};

struct MapInstruction {
  void* run;
  MapOperand first, second;
};

// A map's scratch starts with a MapCursor for each base.
struct MapCursor {
  char* base;
  const char* source;  // the tile that is staged, with its size
  int64_t rows, columns;
};

struct MapParams {
  Tiling tiling;
  const MapView* views;  // the output comes last
  int64_t view_count;
  const MapInstruction* program;
  Shift shift;
};

struct BlendParams {
  Mix mix;
  Ref a, b, output;
  int64_t count, part, period;
};

struct LookupParams {
  Ref input, output;
  const uint8_t* table;  // null to flip the top bit
  int64_t count, part;
};

struct PoolAxis {
  int64_t inputs, outputs, size, stride, dilation, before;
};

struct PoolParams {
  Ref input, output;
  PoolAxis y, x;
  int64_t channels;
  int32_t element, kind, has_fill;
  float fill;
};

// Also for `scan`, which has no kind, parts or scale.
struct ReduceParams {
  Ref input, output;
  int64_t outer, count, inner;
  int64_t outer_part, inner_part;
  int32_t element, kind, transposes;
  float scale;
};

struct SoftmaxParams {
  Ref input, output;
  int64_t rows, count, part;
  int32_t transposes;
  float beta;
};

struct DynamicQuantizeParams {
  Ref input, output, scales, zeros;
  int64_t count;
  int32_t symmetric;
};

// The weight is a float for float images.
struct ResizeTap {
  int32_t low, high, weight;
};

struct ResizeParams {
  Ref input, output;
  const ResizeTap* rows;
  const ResizeTap* columns;
  int64_t input_height, input_width, height, width, channels;
  int64_t line_bytes;  // of an output row in 32-bit lanes, with four vectors to spare
  int32_t element, bits, offset;
};

struct GatherParams {
  Ref input, indices, output;
  int64_t outer, choices, picks, item_bytes, count, part;
};

struct ScatterParams {
  Ref updates, indices, output;
  int64_t choices, picks, item_bytes;
  int32_t element, kind, skips_negative;
};

struct SortParams {
  Ref input, output;
  int64_t count, kept;
  int32_t element;
};

struct SuppressParams {
  Ref boxes, scores, limits, output, kept_scores;
  int64_t count, kept;
  int64_t capacity;  // of each array of candidates: a vector more than `count`
};
