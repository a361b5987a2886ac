// output[b, o, i, :] = input[b, o, indices[b, i], :], an element for each work-item.

INLINE void gather(const Step* s) {
  uint index = get_global_id(0);
  if (index >= s->items) return;
  const int inner = take(&index, s->inner), pick = take(&index, s->picks);
  const uint row = s->indices[index / s->outer * s->picks + pick];
  if (row >= s->length) {
    *s->failure = 1;
  } else {
    s->output[get_global_id(0)] = s->input[(index * s->length + row) * s->inner + inner];
  }
}
