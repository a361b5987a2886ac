// Attention with a running softmax. A work-item takes one query, and stores no scores.

#define GROUP_OF(x) (s->x + batch * s->x##_0 + group * s->x##_1)
#define ROW_OF(x) \
  (s->x + batch * s->x##_0 + group * s->x##_1 + head * s->x##_2 + token * s->x##_3)

INLINE void attention(const Step* s) {
  uint index = get_global_id(0);
  if (index >= s->items) return;
  const int token = take(&index, s->tokens), head = take(&index, s->heads);
  const int group = take(&index, s->groups), batch = index;
  global const float* query = ROW_OF(query);
  global float* output = ROW_OF(output);
  float least = -INFINITY, peak = -INFINITY, total = 0;
#if HAS_MASK
  for (int k = 0; k < s->keys; ++k) least = fmax(least, ROW_OF(mask)[k] - s->hidden_below);
#endif
  for (int i = 0; i < s->width; ++i) output[i] = 0;
  for (int k = 0; k < s->keys; ++k) {
    float score = 0, term = 0;
#if HAS_MASK
    term = ROW_OF(mask)[k];
    if (term < least) continue;
#endif
    for (int i = 0; i < s->depth; ++i) {
      float q = query[i];
#if HAS_ROTATION
      const int middle = s->depth / 2, side = i >= middle, at = i - side * middle;
      const float other = side ? query[at] : -query[at + middle];
      q = q * ROW_OF(cos)[side * s->cos_4 + at] + other * ROW_OF(sin)[side * s->sin_4 + at];
#endif
      score = mad(q, GROUP_OF(key)[k * s->key_2 + i * s->key_3], score);
    }
    score *= s->scale;
    score = s->cap > 0 ? s->cap * tanh(score / s->cap) : score;
    score = term <= -1e30f ? term : score + term;
    if (score == -INFINITY) continue;
    const float top = fmax(peak, score), fade = exp(peak - top), weight = exp(score - top);
    for (int i = 0; i < s->width; ++i) {
      output[i] = mad(weight, GROUP_OF(value)[k * s->value_2 + i * s->value_3], output[i] * fade);
    }
    total = total * fade + weight;
    peak = top;
  }
  for (int i = 0; i < s->width; ++i) output[i] /= total;
}
