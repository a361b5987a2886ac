// Reads an image at places from maps or from a matrix, a pixel for each work-item.

INLINE int pixel(const Step* s, int row, int column, int channel) {
  const int y = clamp(row, 0, s->input_height - 1), x = clamp(column, 0, s->input_width - 1);
  const int nearest = s->input[(y * s->input_width + x) * CHANNELS + channel];
  return s->replicates || (y == row && x == column) ? nearest : s->border_value;
}

INLINE int fixed(float place, int side) {
  const float near = fmin(fmax(place, -1.0f), (float)side);
  return IS_BILINEAR ? (int)rint(near * (1 << BITS)) : (int)floor(near) * (1 << BITS);
}

#define PLACE(k) (s->matrix[3 * k] * column + (s->matrix[3 * k + 1] * row + s->matrix[3 * k + 2]))

INLINE void warp(const Step* s) {
  const uint index = get_global_id(0);
  if (index >= s->items) return;
  const float column = index % s->width, row = index / s->width;
#if MATRIX_ROWS == 3
  const float xs = divide_float(PLACE(0), PLACE(2)), ys = divide_float(PLACE(1), PLACE(2));
#elif MATRIX_ROWS == 2
  const float xs = PLACE(0), ys = PLACE(1);
#else
  const float xs = s->xs[index], ys = s->ys[index];
#endif
  const int x = fixed(xs, s->input_width), y = fixed(ys, s->input_height);
  const int left = x >> BITS, top = y >> BITS, fraction = (1 << BITS) - 1;
  UNROLL for (int c = 0; c < CHANNELS; ++c) {
    int result = pixel(s, top, left, c);
#if IS_BILINEAR
    const int4 corners = (int4)(result, pixel(s, top, left + 1, c), pixel(s, top + 1, left, c),
                                pixel(s, top + 1, left + 1, c));
    result = bilinear(corners, x & fraction, y & fraction);
#endif
    s->output[index * CHANNELS + c] = isnan(xs) || isnan(ys) ? s->border_value : result;
  }
}
