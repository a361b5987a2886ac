// Running sums along the middle axis of [outer, n, inner]. A work-item walks one line.

INLINE void scan(const Step* s) {
  uint outer = get_global_id(0);
  if (outer >= s->items) return;
  const int inner = take(&outer, s->inner);
  WRAPPING sum = 0;
  for (int i = 0; i < s->length; ++i) {
    const int at = (outer * s->length + i) * s->inner + inner;
    s->output[at] = sum += s->input[at];
  }
}
