// Takes the sums of a convolution, four channels at a time, to its output.
//
// `s->channels` has four words of constants for each channel, as four vectors for each column of
// four channels. What they hold depends on the types.

#if FLOAT_SUMS
typedef float4 Sum;
#else
typedef int4 Sum;
#endif

#define BIAS 0
#define SCALE 1       // the multiplier, for fixed point
#define SLOPE 2       // for floats
#define EXPONENT 2    // for fixed point
#define WEIGHT_SUM 3  // for an input zero that is known only at run time

#if FLOAT_OUTPUT

INLINE float4 finish(const Step* s, Sum sum, global const int4* constants, int pixel,
                     float4 residual) {
#if FLOAT_SUMS
  float4 x = sum;
#else
  const int group = pixel / s->pixels_per_scale;
  float4 x = convert_float4(sum - s->input_zeros[group] * constants[WEIGHT_SUM]) *
             (s->input_scales[group] * as_float4(constants[SCALE]));
#endif
  x += as_float4(constants[BIAS]);
  x = CLAMP(x, (float4)s->low, (float4)s->high);
  if (s->has_residual && !s->add_after && !s->multiply_after) x += residual;
  if (s->is_prelu) x = x < 0 ? x * as_float4(constants[SLOPE]) : x;
  if (s->is_hard_swish) x = x * clamp(x + 3, 0.0f, 6.0f) * (1.0f / 6);
  if (s->is_silu) x /= 1 + exp(-x);
  if (s->is_gelu) x *= erf(x * M_SQRT1_2_F) * 0.5f + 0.5f;
  if (s->is_gelu_tanh) x /= 1 + exp(-1.59576912f * x * (x * x * 0.044715f + 1));
  if (s->add_after) x += residual;
  if (s->multiply_after) x *= residual;
  if (s->has_last_clamp) x = CLAMP(x, (float4)s->last_low, (float4)s->last_high);
  return x;
}

#elif BYTE_OUTPUT

// Oclgrind misreads scalar bounds for a vector of integers.
INLINE int4 clamp_ints(int4 x, int low, int high) { return clamp(x, (int4)low, (int4)high); }

INLINE int4 round_within(float4 x, int low, int high) {
  return convert_int4(rint(clamp(x, (float)low, (float)high)));
}

INLINE int fixed_multiply(int x, int multiplier, int exponent) {
  const int raised = (uint)x << max(exponent, 0);
  return rounding_shift_int(high_multiply_int(raised, multiplier), max(-exponent, 0));
}

INLINE char4 finish(const Step* s, Sum sum, global const int4* constants, int pixel,
                    char4 residual) {
  const int4 total = as_int4(as_uint4(sum) + as_uint4(constants[BIAS])), m = constants[SCALE];
  const int low = s->low - s->zero_point, high = s->high - s->zero_point;
  int4 x;
  if (s->is_fixed_point) {
    const int4 e = constants[EXPONENT];
    x = (int4)(fixed_multiply(total.x, m.x, e.x), fixed_multiply(total.y, m.y, e.y),
               fixed_multiply(total.z, m.z, e.z), fixed_multiply(total.w, m.w, e.w));
    x = clamp_ints(x, low, high);
  } else {
    x = round_within(convert_float4(total) * as_float4(m), low, high);
  }
  x += s->zero_point;
  const int4 other = convert_int4(residual);
  if (s->has_residual && s->mix_adds) {
    const uint4 both = as_uint4(x) * (uint)s->mix_first + as_uint4(other) * (uint)s->mix_second;
    x = clamp_ints(as_int4(both + (uint)s->mix_bias) >> s->mix_shift, s->mix_low, s->mix_high);
  } else if (s->has_residual) {
    const float4 both = convert_float4((x - s->mix_first) * (other - s->mix_second)) * s->mix_scale;
    x = round_within(both, s->mix_low - s->mix_bias, s->mix_high - s->mix_bias) + s->mix_bias;
  }
  if (!s->has_table) return convert_char4(x);
  x &= 255;
  return (char4)(s->table[x.x], s->table[x.y], s->table[x.z], s->table[x.w]);
}

#else

INLINE int4 finish(const Step* s, Sum sum, global const int4* constants, int pixel, int4 residual) {
  return as_int4(as_uint4(sum) + as_uint4(constants[BIAS]));
}

#endif

// Writes `count` channels, or four if that is less. `column` counts fours in `s->channels`.
INLINE void write_sums(const Step* s, Sum sum, int pixel, int channel, int count, int column) {
  VECTOR(OUTPUT) value = 0;
  if (s->has_residual) {
    global const OUTPUT* residual = s->residual + pixel * s->residual_pixel + channel;
    value = LOAD4(OUTPUT, residual, s->whole_output, count);
  }
  value = finish(s, sum, (global const int4*)s->channels + column * 4, pixel, value);
  global OUTPUT* output = s->output + pixel * s->output_pixel + channel;
  STORE4(OUTPUT, output, s->whole_output, count, value)
}
