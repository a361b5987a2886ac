// Bilinear sampling, an element for each work-item. A tap is its two places and its weight's bits.

#if IS_FLOAT
#define BLEND(a, b, weight) ((a) * (1 - as_float(weight)) + (b) * as_float(weight))
#else
#define BLEND(a, b, weight) ((a) * ((1 << s->bits) - (weight)) + (b) * (weight))
#endif

INLINE void resize(const Step* s) {
  uint index = get_global_id(0);
  if (index >= s->items) return;
  const int channel = take(&index, s->depth);
  const int3 x = vload3(take(&index, s->output_width), s->columns);
  const int3 y = vload3(take(&index, s->output_height), s->rows);
  global const INPUT* top = s->input + (index * s->height + y.x) * s->width * s->depth + channel;
  global const INPUT* bottom = top + (y.y - y.x) * s->width * s->depth;
  const int left = x.x * s->depth, right = x.y * s->depth;
  LANE sum = BLEND(BLEND(top[left], top[right], x.z), BLEND(bottom[left], bottom[right], x.z), y.z);
#if !IS_FLOAT
  sum = rounding_shift_int(sum + s->offset * (1 << 2 * s->bits), 2 * s->bits) - s->offset;
#endif
  s->output[get_global_id(0)] = sum;
}
