// Reductions along the middle axis of [outer, n, inner], in the type LANE.
//
// PARTS work-items share a result. They lie SPACING apart in their group: side by side when the
// axis is the last one, so that neighbours always read neighbouring elements.

#if IS_INDEX

// Whether x comes before `best`. NaN never does.
INLINE bool beats(const Step* s, LANE x, LANE best) { return s->is_max ? x > best : x < best; }

#else

INLINE LANE combine(const Step* s, LANE a, LANE b) {
  if (s->is_sum) return (WRAPPING)a + b;
  if (s->is_product) return (WRAPPING)a * b;
  return s->is_max ? MAX_NUMBER(a, b) : MIN_NUMBER(a, b);
}

#endif

INLINE void reduce(const Step* s) {
  uint item = get_local_id(0);
  const int neighbour = take(&item, SPACING), part = take(&item, PARTS);
  const uint index = get_group_id(0) * (GROUP / PARTS) + item * SPACING + neighbour;
  uint outer = min(index, s->count - 1u);
  const int inner = take(&outer, s->inner);
  global const INPUT* input = s->input + outer * s->length * s->inner + inner;
#if IS_INDEX
  int result = 0;
  LANE best = s->start;
  for (uint i = part; i < s->length; i += PARTS) {
    if (beats(s, input[i * s->inner], best)) best = input[i * s->inner], result = i;
  }
#if PARTS > 1
  local const int* others = SHARE(s, result, part, SPACING);
  for (int i = 1; i < PARTS && !part; ++i) {
    const int other = others[i * SPACING];
    const LANE x = input[other * s->inner];
    if (beats(s, x, best) || (other < result && x == best)) best = x, result = other;
  }
#endif
#else
  // Two levels keep the rounding of long float sums small.
  LANE result = s->start;
  for (uint first = part; first < s->length; first += 256 * PARTS) {
    LANE some = s->start;
    const uint stop = min(first + 256 * PARTS, (uint)s->length);
    UNROLL_BY(4) for (uint i = first; i < stop; i += PARTS) {
      some = combine(s, some, input[i * s->inner]);
    }
    result = combine(s, result, some);
  }
#if PARTS > 1
  local const LANE* others = SHARE(s, result, part, SPACING);
  for (int i = 1; i < PARTS && !part; ++i) result = combine(s, result, others[i * SPACING]);
#endif
  result *= s->scale;
#endif
  if (!part && index < s->count) s->output[index] = result;
}
