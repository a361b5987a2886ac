// Layer norm and RMS norm of float rows.

INLINE void norm(const Step* s) {
  global const float* input = s->input + row_start(s);
  float total = 0, squares = 0;
  if (s->centred) FOR_PART(i) total += input[i];
  const float mean = over_parts(s, total, true) / s->length;
  FOR_PART(i) squares += (input[i] - mean) * (input[i] - mean);
  const float scale = 1 / sqrt(over_parts(s, squares, true) / s->length + s->epsilon);
  if (row_index() >= s->rows) return;
  FOR_PART(i) s->output[row_start(s) + i] = (input[i] - mean) * scale * s->gain[i] + s->bias[i];
}
