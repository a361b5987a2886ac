// Parameters of the image kernels. compiler/images.py states their arithmetic.
#pragma once

#include "plan.h"

struct WeavePlane {
  Ref start;
  const int32_t* offsets;  // in a row, of each output column; null if all are taken in order
  int64_t row_bytes, column_bytes;
  int32_t row_shift, column_shift;
};

struct WeaveParams {
  WeavePlane planes[4];
  Ref output;
  const int32_t* rows;  // null if all are taken in order
  const float* matrix;  // null to copy
  int64_t width;
  int64_t line_bytes;  // of one channel of a row, rounded up to whole vectors
  int32_t plane_count, channels;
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
  int32_t divisor, bias;
  int32_t multiplier, shift, is_signed;  // how 16-bit lanes divide
};
