// The indices of a row's largest values. A work-item counts the values that come before its own,
// and stops once there are too many for it to be picked.

INLINE void sort(const Step* s) {
  uint row = get_global_id(0);
  if (row >= s->items) return;
  const int own = take(&row, s->length);
  global const INPUT* input = s->input + row * s->length;
  const INPUT x = input[own];
  int rank = 0;
  for (int i = 0; i < s->length && rank < s->picks; ++i) {
    const INPUT other = input[i];
    rank += IS_NAN(x) ? !IS_NAN(other) || i < own : other > x || (other == x && i < own);
  }
  if (rank < s->picks) s->output[row * s->picks + rank] = own;
}
