// Softmax of float rows.

INLINE void softmax(const Step* s) {
  global const float* input = s->input + row_start(s);
  float peak = -INFINITY, total = 0;
  FOR_PART(i) peak = fmax(peak, input[i]);
  peak = over_parts(s, peak, false);
  FOR_PART(i) total += exp(s->beta * (input[i] - peak));
  const float scale = 1 / over_parts(s, total, true);
  if (row_index() >= s->rows) return;
  FOR_PART(i) s->output[row_start(s) + i] = exp(s->beta * (input[i] - peak)) * scale;
}
