// A hybrid matrix product with a scale for each block of weights. A work-item computes four
// channels of one row, from weights as the file has them.

INLINE float block_sums(const Step* s, int row, int channel) {
  global const char* input = s->input + row * s->input_row;
  global const WEIGHTS* weights = s->weights + (long)channel * s->weights_row;
  const int zero = s->input_zeros[row];
  float total = 0;
  for (int block = 0; block < s->blocks; ++block) {
    int8 sums = 0;
    for (int at = block * s->sixteens; at < (block + 1) * s->sixteens; ++at) {
      const int16 x = convert_int16(vload16(at, input)) - zero;
#if FOUR_BITS
      const int8 pairs = convert_int8(as_char8(vload8(at, weights)));
      sums += x.even * (((pairs & 15) ^ 8) - 8) + x.odd * (pairs >> 4);
#else
      const int16 products = x * convert_int16(vload16(at, weights));
      sums += products.lo + products.hi;
#endif
    }
    const int4 sum = sums.lo + sums.hi;
#if HALF_SCALES
    const float scale = vload_half(channel * s->blocks + block, s->block_scales);
#else
    const float scale = s->block_scales[channel * s->blocks + block];
#endif
    total = mad((float)(sum.x + sum.y + sum.z + sum.w), scale, total);
  }
  return total;
}

INLINE void block_dense(const Step* s) {
  uint row = get_global_id(0);
  if (row >= s->items) return;
  const int column = take(&row, (s->output_channels + 3) / 4);
  const int count = s->output_channels - 4 * column;
  float sums[4] = {0};
  for (int c = 0; c < min(count, 4); ++c) sums[c] = block_sums(s, row, 4 * column + c);
  const float4 scales = as_float4(((global const int4*)s->channels)[4 * column + SCALE]);
  write_sums(s, vload4(0, sums) * (s->input_scales[row] * scales), row, 4 * column, count, column);
}
