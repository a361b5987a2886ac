// Makes pixels of up to four planes, a pixel for each work-item.

#define SAMPLE(plane)                                            \
  s->plane[(row >> s->plane##_row_shift) * s->plane##_row_step + \
           (column >> s->plane##_column_shift) * s->plane##_column_step]

INLINE int packed(const Step* s, int row, int column, int channel) {
  const uchar samples[] = {SAMPLES};
#if MIXES
  global const float* weights = s->matrix + channel * (PLANES + 1);
  float sum = weights[PLANES];
  UNROLL for (int k = 0; k < PLANES; ++k) sum += weights[k] * samples[k];
  return clamp(rint(sum), 0.0f, 255.0f);
#else
  return samples[channel];
#endif
}

INLINE void pack_planes(const Step* s) {
  uint index = get_global_id(0);
  if (index >= s->items) return;
  global uchar* out = s->output + index * CHANNELS;
  const int column = take(&index, s->width), row = index;
  UNROLL for (int c = 0; c < CHANNELS; ++c) {
#if TAP_SIZE == 3
    const int3 x = vload3(column, s->columns), y = vload3(row, s->rows);
    const int4 corners = (int4)(packed(s, y.s0, x.s0, c), packed(s, y.s0, x.s1, c),
                                packed(s, y.s1, x.s0, c), packed(s, y.s1, x.s1, c));
    out[c] = bilinear(corners, x.s2, y.s2);
#elif TAP_SIZE == 1
    out[c] = packed(s, s->rows[row], s->columns[column], c);
#else
    out[c] = packed(s, row, column, c);
#endif
  }
}
