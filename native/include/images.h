// Parameters of the image kernels. ir/image_primitives.py states their arithmetic.
#pragma once

#include "program.h"

// Takes some of the 16 bytes at `source` in a plane's row to `target` in its line.
struct PlaneRun {
  uint8_t picks[16];
  int32_t source, target;
};

struct SourcePlane {
  Ref start;
  const PlaneRun* runs;  // null if all columns are taken in order
  int64_t run_count;
  int64_t run_bytes;  // that a run may read: 16, unless the row is shorter
  int64_t row_bytes, column_bytes;
  int32_t row_shift, column_shift;
};

struct PackPlanesParams {
  SourcePlane planes[4];
  Ref output;
  const int32_t* rows;    // null if all are taken in order
  const int32_t* across;  // the weight of each column's second sample; null unless bilinear
  const float* matrix;    // null to copy
  int64_t width;
  int64_t line_bytes;  // of one channel of a row's samples, with room for whole vectors and runs
  int32_t plane_count, channels;
};

struct WarpParams {
  Ref input, output;
  Ref xs, ys, matrix;  // the maps, or else a matrix with `matrix_rows`
  int32_t matrix_rows, input_height, input_width, width, channels;
  int32_t is_bilinear, replicates, border_value;
};

enum Filtering { kFilterSum, kFilterMin, kFilterMax, kFilterMedian };

// Where in scratch the values for a row's first output lie.
struct FilterTap {
  int32_t offset, weight;
};

struct FilterParams {
  Ref input, output;
  const uint8_t* outside;  // a row of the constant border; null to replicate
  const int32_t* down;     // for each line, the weight of each row and then its constant border
  const FilterTap* across;
  int64_t height, row_size, channels;
  int64_t line_bytes, margin_bytes;  // a line starts with its margin
  int32_t kind, rows, columns, line_count, tap_count, lane_bytes, output_bytes;
  int32_t divisor, bias, row_step;
  int32_t multiplier, shift, is_signed;  // how 16-bit lanes divide
};

// Each routine says what it makes of these.
struct RoutineNumbers {
  int32_t items, height, width, size, count, low, high, yes, no;
  float limit, distance;
};

struct RoutineParams {
  Ref first, second, third, fourth, output;
  RoutineNumbers numbers;
  int64_t part;
};
