// Image filters, an element for each work-item. A border below 0 stands for the nearest pixel.

INLINE int pixel(const Step* s, int row, int column, int channel) {
  const int y = clamp(row, 0, s->height - 1), x = clamp(column, 0, s->width - 1);
  const int nearest = s->input[(y * s->width + x) * s->depth + channel];
  return s->border >= 0 && (y != row || x != column) ? s->border : nearest;
}

INLINE void filter(const Step* s) {
  uint index = get_global_id(0);
  if (index >= s->items) return;
  const int channel = take(&index, s->depth);
  const int left = take(&index, s->width) - COLUMNS / 2;
  const int top = (int)index * s->row_step + (s->height - 1) % s->row_step - ROWS / 2;
  int result = IS_MIN ? 255 : 0;
#if IS_MEDIAN
  int window[ROWS * COLUMNS];
  UNROLL for (int i = 0; i < ROWS * COLUMNS; ++i) {
    window[i] = pixel(s, top + i / COLUMNS, left + i % COLUMNS, channel);
  }
  // Bit by bit, the largest number that at most half of the window is below.
  for (int bit = 128; bit; bit >>= 1) {
    int below = 0;
    UNROLL for (int i = 0; i < ROWS * COLUMNS; ++i) below += window[i] < (result | bit);
    if (below <= ROWS * COLUMNS / 2) result |= bit;
  }
#else
  for (int i = 0; i < ROWS; ++i) {
    for (int j = 0; j < COLUMNS; ++j) {
      const int x = pixel(s, top + i, left + j, channel), weight = s->weights[i * COLUMNS + j];
      if (weight) result = IS_SUM ? result + x * weight : IS_MIN ? min(result, x) : max(result, x);
    }
  }
  const int size = (abs(result) + s->bias) / s->divisor;
  result = result < 0 ? -size : size;
#endif
  s->output[get_global_id(0)] = JOIN(JOIN(convert_, OUTPUT), _sat)(result);
}
