// Depthwise convolution. A work-item computes four channels of ROWS neighbours along x.
//
// Weights are [height, width, channels padded to four]; integer ones are shorts, less their zero.

#if FLOAT_SUMS
#define CENTRED(x) (x)
#define MULTIPLY_ADD(x, weights, sum) mad(x, weights, sum)
#else
#define CENTRED(x) (convert_int4(x) - s->input_zero)
#define MULTIPLY_ADD(x, weights, sum) mad24(x, convert_int4(weights), sum)
#endif

#if SMALL_KERNEL
#define UNROLL_TAPS UNROLL  // neighbours then share their loads
#else
#define UNROLL_TAPS
#endif

INLINE void depthwise(const Step* s) {
  uint index = get_global_id(0);
  if (index >= s->items) return;
  const int columns = (s->output_channels + 3) / 4;
  const int column = take(&index, columns), count = s->output_channels - 4 * column;
  const int first_x = take(&index, (s->output_width + ROWS - 1) / ROWS) * ROWS;
  const int first_pixel = index * s->output_width + first_x;
  const uint top = take(&index, s->output_height) * s->stride_y - s->before_y;
  const uint left = (uint)first_x * s->stride_x - s->before_x;
  global const WEIGHTS* weights = s->weights + 4 * column;

  Sum sums[ROWS];
  UNROLL for (int r = 0; r < ROWS; ++r) sums[r] = 0;
  UNROLL_TAPS for (int ky = 0; ky < s->size_y; ++ky) {
    const uint y = top + ky * s->dilation_y;
    const uint row = index * s->height + min(y, s->height - 1u);
    UNROLL_TAPS for (int kx = 0; kx < s->size_x; ++kx) {
      const VECTOR(WEIGHTS) w = GET4(WEIGHTS, weights + 4 * (ky * s->size_x + kx) * columns);
      UNROLL for (int r = 0; r < ROWS; ++r) {
        // The load has no condition, so that equal ones merge and all are in flight together.
        const uint x = left + ((uint)r * s->stride_x + kx * s->dilation_x);
        const int pixel = row * s->width + min(x, s->width - 1u);
        global const INPUT* input = s->input + pixel * s->output_channels + 4 * column;
        const Sum value = CENTRED(LOAD4(INPUT, input, s->whole_input, count));
        sums[r] = MULTIPLY_ADD(y < s->height && x < s->width ? value : (Sum)0, w, sums[r]);
      }
    }
  }
  UNROLL_KNOWN for (int r = 0; r < ROWS; ++r) {
    if (first_x + r < s->output_width) {
      write_sums(s, sums[r], first_pixel + r, 4 * column, count, column);
    }
  }
}
