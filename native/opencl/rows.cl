// For kernels that need a statistic of a whole float row. PARTS neighbours share a row.

#define FOR_PART(i) UNROLL_BY(4) for (uint i = get_local_id(0) % PARTS; i < s->length; i += PARTS)

// Work-items past the last row must still meet the barriers, so they read the last one again.
INLINE uint row_index() { return get_global_id(0) / PARTS; }
INLINE int row_start(const Step* s) { return min(row_index(), s->rows - 1u) * s->length; }

INLINE float over_parts(const Step* s, float x, bool is_sum) {
#if PARTS > 1
  local const float* all = SHARE(s, x, get_local_id(0) % PARTS, 1);
  x = all[0];
  for (int i = 1; i < PARTS; ++i) x = is_sum ? x + all[i] : fmax(x, all[i]);
#endif
  return x;
}
