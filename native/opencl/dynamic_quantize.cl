// Quantizes each float row to int8 by its own range.

INLINE void dynamic_quantize(const Step* s) {
  global const float* input = s->input + row_start(s);
  float below = 0, above = 0;
  FOR_PART(i) below = fmax(below, -input[i]), above = fmax(above, input[i]);
  below = over_parts(s, below, false);
  above = over_parts(s, above, false);
  if (row_index() >= s->rows) return;

  const float peak = fmax(below, above), range = below + above;
  float scale = 1, inverse = 1, zero = s->symmetric ? 0 : -128;
  if (peak > 0 && s->symmetric) {
    scale = divide_float(peak, 127);
    inverse = divide_float(127, peak);
  } else if (peak > 0) {
    // The reference divides in float64. Adding back what the sum and the quotient lost does too.
    const float lost = fmin(below, above) - (range - peak), rough = range / 255;
    scale = rough + (fma(-rough, 255, range) + lost) / 255;
    inverse = divide_float(1, scale);
    zero = round(fma(divide_float(below, range), 255, -128));
  }
  const float lowest = s->symmetric ? -127 : -128;
  FOR_PART(i) {
    s->output[row_start(s) + i] = fmin(fmax(round(zero + input[i] * inverse), lowest), 127);
  }
  if (get_local_id(0) % PARTS) return;
  s->scales[row_index()] = scale;
  s->zeros[row_index()] = convert_int_sat(zero);
}
