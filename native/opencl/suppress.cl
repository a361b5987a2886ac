// Greedy box suppression. A work-group takes one row, and each work-item every GROUP-th box.
//
// `s->scratch` has the scores as they decay. A box that is gone has a score of NaN.

// The corners in order: top, left, bottom, right.
INLINE float4 read_box(const Step* s, int index) {
  const float4 box = vload4(index, s->boxes);
  return (float4)(fmin(box.xy, box.zw), fmax(box.xy, box.zw));
}

INLINE float area_of(float4 box) { return (box.z - box.x) * (box.w - box.y); }

// The IoU. An empty box overlaps nothing.
INLINE float overlap_of(float4 a, float4 b) {
  const float2 sides = fmax(fmin(a.zw, b.zw) - fmax(a.xy, b.xy), 0.0f);
  const float both = sides.x * sides.y;
  if (!(both > 0 && area_of(a) > 0 && area_of(b) > 0)) return 0;
  return divide_float(both, area_of(a) + area_of(b) - both);
}

// A candidate is its score's bits and its index, or an index of -1 for none.
INLINE int2 better(int2 a, int2 b) {
  const float first = as_float(a.x), second = as_float(b.x);
  return b.y >= 0 && (a.y < 0 || second > first || (second == first && b.y < a.y)) ? b : a;
}

INLINE void suppress(const Step* s) {
  const int row = get_group_id(0), part = get_local_id(0);
  const float least = s->limits[0], most_overlap = s->limits[1], sigma = s->limits[2];
  global float* scores = s->scratch + row * s->count;
  for (int i = part; i < s->count; i += GROUP) {
    const float score = s->scores[row * s->count + i];
    scores[i] = score >= least ? score : NAN;
  }
  int found = 0;
  for (; found < s->picks; ++found) {
    int2 best = (int2)(0, -1);
    for (int i = part; i < s->count; i += GROUP) {
      if (scores[i] >= least) best = better(best, (int2)(as_int(scores[i]), i));
    }
#if GROUP > 1
    local const int2* all = SHARE(s, best, part, 1);
    for (int i = 0; i < GROUP; ++i) best = better(best, all[i]);
#endif
    if (best.y < 0) break;  // the whole group agrees
    if (!part) {
      s->output[row * s->picks + found] = best.y;
      s->kept_scores[row * s->picks + found] = as_float(best.x);
    }
    const float4 kept = read_box(s, best.y);
    for (int i = part; i < s->count; i += GROUP) {
      if (isnan(scores[i])) continue;
      const float overlap = overlap_of(kept, read_box(s, i));
      if (sigma > 0) scores[i] *= exp(-0.5f / sigma * overlap * overlap);
      if (overlap > most_overlap || i == best.y) scores[i] = NAN;
    }
  }
  for (int i = found + part; i < s->picks; i += GROUP) {
    s->output[row * s->picks + i] = -1;
    s->kept_scores[row * s->picks + i] = 0;
  }
}
