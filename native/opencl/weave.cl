// Makes pixels of up to four planes, a pixel for each work-item.

#define SAMPLE(plane)                                              \
  s->plane[(row >> s->plane##_row_shift) * s->plane##_row_step + \
           (column >> s->plane##_column_shift) * s->plane##_column_step]

INLINE void weave(const Step* s) {
  uint index = get_global_id(0);
  if (index >= s->items) return;
  global uchar* out = s->output + index * CHANNELS;
  int column = take(&index, s->width), row = index;
#if PICKS
  column = s->columns[column], row = s->rows[row];
#endif
  const uchar samples[] = {SAMPLES};
  UNROLL for (int c = 0; c < CHANNELS; ++c) {
#if MIXES
    global const float* weights = s->matrix + c * (PLANES + 1);
    float sum = weights[PLANES];
    UNROLL for (int k = 0; k < PLANES; ++k) sum += weights[k] * samples[k];
    out[c] = clamp(rint(sum), 0.0f, 255.0f);
#else
    out[c] = samples[c];
#endif
  }
}
