// Convolutions and matrix products, with the input read in place.
//
// A work-item keeps a tile of ROWS pixels by VECTORS columns of four channels in registers. A
// work-group is LANES tiles across and TILES down, so neighbours read the same inputs and weights
// and the cache serves them together; many mobile GPUs have no faster local memory. Where there
// are too few tiles to fill the device, PARTS work-items split each tile's sums.
//
// A word is one float or four bytes. A work-item takes WORDS words from a pixel at a time.

#if FLOAT_SUMS

typedef float Word;
#if HALF_SUMS  // of one tap; the taps are added in float32
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define MULTIPLY_ADD(x, weights, sum) mad((half4)(half)(x), convert_half4(weights), sum)
#else
#define MULTIPLY_ADD(x, weights, sum) mad((float4)(x), weights, sum)
#endif

#else

typedef int Word;

INLINE int dot_bytes(int a, int b, int sum) {
#if DOT_ptx
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
#elif DOT_arm
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
  return sum + arm_dot(as_char4(a), as_char4(b));
#elif DOT_khr && defined(__opencl_c_integer_dot_product_input_4x8bit)
  return sum + dot(as_char4(a), as_char4(b));
#else
  const int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
  return (uint)sum + (products.x + products.y + products.z + products.w);
#endif
}

#define MULTIPLY_ADD(a, weights, sum)                                   \
  (int4)(dot_bytes(a, weights.x, sum.x), dot_bytes(a, weights.y, sum.y), \
         dot_bytes(a, weights.z, sum.z), dot_bytes(a, weights.w, sum.w))

#endif

// Reads from word `first` of a pixel on. Outside the image every word is `padding`.
INLINE void read_words(const Step* s, int pixel, int first, bool inside, Word padding,
                       Word* words) {
  global const INPUT* input = s->input + (inside ? pixel : 0);
  global const WEIGHTS* stored = (global const WEIGHTS*)input + first;  // a word has that type
  if (WORDS == 4) {
    vstore4(inside ? GET4(WEIGHTS, stored) : (Sum)padding, 0, words);
    return;
  }
  UNROLL for (int i = 0; i < WORDS; ++i) {
#if !FLOAT_SUMS
    if (!s->whole_input) {
      const int count = s->depth - 4 * (first + i);
      global const char* bytes = input + 4 * (first + i);
      const char4 word = inside ? LOAD4(char, bytes, false, count) : as_char4(padding);
      words[i] = as_int(word & convert_char4((int4)(0, 1, 2, 3) < count));
      continue;
    }
#endif
    words[i] = inside ? GET(stored, i) : padding;
  }
}

INLINE Sum read_weights(const Step* s, global const WEIGHTS* weights, int count) {
  if (s->whole_weights) return GET4(WEIGHTS, weights);
  // The bound is a vector for Oclgrind, as in `clamp_ints`.
  const int4 at = min((int4)(0, 1, 2, 3), (int4)(count - 1)) * s->weights_channel;
  return (Sum)(GET(weights, at.x), GET(weights, at.y), GET(weights, at.z), GET(weights, at.w));
}

INLINE void conv(const Step* s) {
  uint item = get_local_id(0), block = get_group_id(0);
  const int lane = take(&item, LANES), tile = take(&item, TILES), part = take(&item, PARTS);
  const int first_column = take(&block, s->column_blocks) * (LANES * VECTORS) + lane;
  const int first_pixel = (take(&block, s->pixel_blocks) * TILES + tile) * ROWS;
  const int slice = block, group = take(&block, s->groups), set = block;
  const int columns = (s->filters + 3) / 4;

  // Rows and columns past the end repeat the last one, and are not written.
  int corners[ROWS], tops[ROWS], lefts[ROWS];
  Word paddings[ROWS];
  UNROLL for (int r = 0; r < ROWS; ++r) {
    uint pixel = set * s->pixels + min(first_pixel + r, s->pixels - 1);
#if FLOAT_SUMS
    paddings[r] = 0;
#elif FLOAT_OUTPUT
    paddings[r] = as_int((char4)(char)s->input_zeros[pixel / s->pixels_per_scale]);
#else
    paddings[r] = as_int((char4)(char)s->input_zero);
#endif
    lefts[r] = take(&pixel, s->output_width) * s->stride_x - s->before_x;
    tops[r] = take(&pixel, s->output_height) * s->stride_y - s->before_y;
    corners[r] = pixel * s->input_image + (uint)tops[r] * s->input_row +
                 (uint)lefts[r] * s->input_pixel + group * s->depth;
  }
  int channels[VECTORS];
  UNROLL for (int v = 0; v < VECTORS; ++v) {
    channels[v] = 4 * min(first_column + v * LANES, columns - 1);
  }

  Sum sums[ROWS][VECTORS];
  Word input_sums[ROWS];
  UNROLL for (int r = 0; r < ROWS; ++r) {
    input_sums[r] = 0;
    UNROLL for (int v = 0; v < VECTORS; ++v) sums[r][v] = 0;
  }
  for (int ky = 0; ky < s->size_y; ++ky) {
    for (int kx = 0; kx < s->size_x; ++kx) {
      const uint dy = ky * s->dilation_y, dx = kx * s->dilation_x;
      const uint tap = dy * s->input_row + dx * s->input_pixel;
      global const WEIGHTS* weights = s->weights + set * s->weights_set + group * s->weights_group +
                                      ky * s->weights_row + kx * s->weights_pixel;
      bool inside[ROWS];
      UNROLL for (int r = 0; r < ROWS; ++r) {
        inside[r] = !s->is_padded || (tops[r] + dy < s->height && lefts[r] + dx < s->width);
      }
#if HALF_SUMS
      half4 running[ROWS][VECTORS] = {{(half4)0}};
#else
#define running sums
#endif
      // The count is the same for all parts, so that it is a constant.
      const int turns = (s->words + WORDS * PARTS - 1) / (WORDS * PARTS);
      UNROLL_BY(TURNS_UNROLLED) for (int turn = 0; turn < turns; ++turn) {
        const int first = (turn * PARTS + part) * WORDS;
        if (s->words % (WORDS * PARTS) && first >= s->words) continue;
        Word x[ROWS][4];
        UNROLL for (int r = 0; r < ROWS; ++r) {
          read_words(s, corners[r] + tap, first, inside[r], paddings[r], x[r]);
        }
        UNROLL for (int i = 0; i < WORDS; ++i) {
          UNROLL for (int v = 0; v < VECTORS; ++v) {
            const int at = (first + i) * s->weights_word + channels[v] * s->weights_channel;
            const Sum w = read_weights(s, weights + at, s->filters - channels[v]);
            UNROLL for (int r = 0; r < ROWS; ++r) {
              running[r][v] = MULTIPLY_ADD(x[r][i], w, running[r][v]);
            }
          }
#if !FLOAT_SUMS
          UNROLL for (int r = 0; r < ROWS; ++r) {
            if (s->weight_zero) input_sums[r] = dot_bytes(x[r][i], 0x01010101, input_sums[r]);
          }
#endif
        }
      }
#if HALF_SUMS
      UNROLL for (int i = 0; i < ROWS * VECTORS; ++i) {
        sums[i / VECTORS][i % VECTORS] += convert_float4(running[i / VECTORS][i % VECTORS]);
      }
#endif
    }
  }
#if !FLOAT_SUMS
  UNROLL for (int r = 0; r < ROWS; ++r) {
    const int excess = (uint)input_sums[r] * s->weight_zero;
    UNROLL for (int v = 0; v < VECTORS; ++v) sums[r][v] -= excess;
  }
#endif

#if PARTS > 1
  UNROLL for (int i = 0; i < ROWS * VECTORS; ++i) {
    s->shared[i * GROUP + get_local_id(0)] = sums[i / VECTORS][i % VECTORS];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  // The parts share out the tile's vectors.
  UNROLL_KNOWN for (int turn = 0; turn < (ROWS * VECTORS + PARTS - 1) / PARTS; ++turn) {
    const int i = turn * PARTS + part;
    const int pixel = first_pixel + i / VECTORS, column = first_column + i % VECTORS * LANES;
    if (i >= ROWS * VECTORS || pixel >= s->pixels || column >= columns) continue;
#if PARTS > 1
    Sum sum = 0;
    UNROLL for (int other = 0; other < PARTS; ++other) {
      sum += s->shared[i * GROUP + (other * TILES + tile) * LANES + lane];
    }
#else
    const Sum sum = sums[i / VECTORS][i % VECTORS];
#endif
    write_sums(s, sum, set * s->pixels + pixel, group * s->filters + 4 * column,
               s->filters - 4 * column, slice * columns + column);
  }
}
