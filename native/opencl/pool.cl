// The maximum or the sum under a window. A work-item computes four channels of one pixel.

// The taps, from .x up to .y, that fall inside an image of this size.
INLINE int2 taps_inside(int start, int taps, int dilation, int size) {
  const int first = start < 0 ? (-start - 1) / dilation + 1 : 0;
  return (int2)(first, start < size ? min(taps, (size - start - 1) / dilation + 1) : 0);
}

INLINE void pool(const Step* s) {
  uint index = get_global_id(0);
  if (index >= s->items) return;
  const int channel = 4 * take(&index, (s->depth + 3) / 4), count = s->depth - channel;
  global OUTPUT* output = s->output + index * s->depth + channel;
  const int left = take(&index, s->output_width) * s->stride_x - s->before_x;
  const int top = take(&index, s->output_height) * s->stride_y - s->before_y;
  const int2 rows = taps_inside(top, s->size_y, s->dilation_y, s->height);
  const int2 columns = taps_inside(left, s->size_x, s->dilation_x, s->width);
  const bool is_inside = rows.y - rows.x == s->size_y && columns.y - columns.x == s->size_x;

  VECTOR(OUTPUT) result = (VECTOR(OUTPUT))(is_inside ? s->start : s->fill);
  for (int ky = rows.x; ky < rows.y; ++ky) {
    const int row = (index * s->height + top + ky * s->dilation_y) * s->width + left;
    for (int kx = columns.x; kx < columns.y; ++kx) {
      global const INPUT* input = s->input + (row + kx * s->dilation_x) * s->depth + channel;
      const VECTOR(OUTPUT) x = CONVERT(OUTPUT)(LOAD4(INPUT, input, s->is_whole, count));
      result = s->is_sum ? result + x : MAX_NUMBER(result, x);
    }
  }
  STORE4(OUTPUT, output, s->is_whole, count, result)
}
