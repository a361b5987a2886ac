// Combines updates[i, :] into output[indices[i], :]. A work-item takes one column, in order.

INLINE void scatter(const Step* s) {
  const uint inner = get_global_id(0);
  if (inner >= s->items) return;
  for (int i = 0; i < s->picks; ++i) {
    const int row = s->indices[i];
    if (row < 0 || row >= s->length) {
      if (row >= 0 || !s->skip_negative) *s->failure = 1;
      continue;
    }
    global OUTPUT* target = s->output + row * s->items + inner;
    const OUTPUT update = s->updates[i * s->items + inner];
    *target = COMBINE(*target, update);
  }
}
