// Image routines: functions that compute item `i` of an output. This text is both OpenCL C, where
// a work-item makes one call, and C++, where the compiler vectorizes vision.cpp's loop of calls.
// The layers in ops/vision state their arithmetic.

#ifndef __cplusplus
#define int64_t long
#define AR_INDEPENDENT
#endif
#define AS(type, operand) ((global type*)s->operand)

INLINE void threshold(const Step* s, ptrdiff_t i) {
  const uchar x = s->first[i];
  s->output[i] = clamp(x, (uchar)s->low, (uchar)s->high) == x ? (uchar)s->yes : (uchar)s->no;
}

INLINE void distance_of(const Step* s, ptrdiff_t i) {
  s->output[i] = max(s->first[i], s->second[i]) - min(s->first[i], s->second[i]);
}

// float32 cannot tell which side of a half the root is on, and integers can.
INLINE void hypotenuse(const Step* s, ptrdiff_t i) {
  const int x = AS(short, first)[i], y = AS(short, second)[i];
  const int square = min((uint)(x * x) + (uint)(y * y), 32767u * 32767u);
  const int root = (int)sqrt((float)square);
  AS(short, output)[i] = root + (square > root * root + root);
}

// With its top bit flipped, a sum saturates where an unsigned one would wrap.
INLINE short added(short sum, ushort x) {
  return min((ushort)(sum ^ 0x8000), (ushort)~x) + x - 0x8000;
}

INLINE void accumulate(const Step* s, ptrdiff_t i) {
  AS(short, output)[i] = added(AS(short, second)[i], s->first[i]);
}

// `low` times `high` is 2^16 over the square's divisor, which keeps every lane at 16 bits.
INLINE void accumulate_squared(const Step* s, ptrdiff_t i) {
  const ushort a = s->first[i] * s->low, b = s->first[i] * s->high;
  AS(short, output)[i] = added(AS(short, second)[i], (uint)a * b >> 16);
}

// Of a run of `size` among `count` pixels. Neighbours are often equal, and would wait for each
// other in one table.
INLINE void histogram(const Step* s, ptrdiff_t i) {
  global const uchar *x = s->first + i * s->size, *end = s->first + s->count;
  if (end - x > s->size) end = x + s->size;
  int counts[4][256] = {{0}};
  for (; end - x >= 8; x += 8) UNROLL for (int k = 0; k < 8; ++k) ++counts[k % 4][x[k]];
  for (; x < end; ++x) ++counts[0][*x];
  for (int j = 0; j < 256; ++j) {
    AS(int, output)[256 * i + j] = counts[0][j] + counts[1][j] + counts[2][j] + counts[3][j];
  }
}

// `no` is 0. A compiler that does not know it makes a sum of differences and a dot product.
INLINE void row_moments(const Step* s, ptrdiff_t i) {
  int sum = 0, squares = 0;
  UNROLL_BY(4) for (ptrdiff_t j = 0; j < s->width; ++j) {
    const uchar x = s->first[i * s->width + j];
    const short wide = x + (short)s->no;
    sum += abs(x - (uchar)(x & s->no)), squares += wide * wide;
  }
  AS(int, output)[i] = sum, AS(int, output)[s->height + i] = squares;
}

INLINE void row_extremes(const Step* s, ptrdiff_t i) {
  global const uchar* x = s->first + i * s->width;
  uchar low = 255, high = 0;
  UNROLL_BY(4) for (ptrdiff_t j = 0; j < s->width; ++j) {
    low = min(low, x[j]), high = max(high, x[j]);
  }
  s->output[i] = low, s->output[s->height + i] = high;
}

// Of a row, from its gradients and their lengths, which have a rim of zeros.
INLINE void canny_row(const Step* s, ptrdiff_t i, int is_wide) {
  const ptrdiff_t width = s->width, line = width + 2;
  global const int *a = AS(int, third) + i * line, *b = a + line, *c = b + line;
  AR_INDEPENDENT for (ptrdiff_t x = 0; x < width; ++x) {
    const ptrdiff_t at = i * width + x;
    const int dx = is_wide ? AS(int, first)[at] : AS(short, first)[at];
    const int dy = is_wide ? AS(int, second)[at] : AS(short, second)[at];
    const float across = fabs((float)dx), down = fabs((float)dy), tan_22_5 = 0.41421357f;
    const int is_level = down < across * tan_22_5, is_upright = across < down * tan_22_5;
    const int is_slanted = !(is_level | is_upright), is_rising = (dx ^ dy) < 0;
    const int rival = (max(b[x], b[x + 2]) & -is_level) | (max(a[x + 1], c[x + 1]) & -is_upright) |
                      (max(a[x + 2], c[x]) & -(is_slanted & is_rising)) |
                      (max(a[x], c[x + 2]) & -(is_slanted & !is_rising));
    s->output[at] = -(b[x + 1] > max(rival, s->low)) & (-(b[x + 1] > s->high) | 1);
  }
}

INLINE void canny_scores(const Step* s, ptrdiff_t i) {
  s->size == 7 ? canny_row(s, i, 1) : canny_row(s, i, 0);
}

INLINE uchar pick(uchar a, uchar b, int is_max) { return is_max ? max(a, b) : min(a, b); }

// The brightest, or darkest, that all of some arc of 9 is. Each arc of 8 is part of two.
INLINE uchar best_arc(const uchar* ring, uchar best, int is_dark) {
  uchar twos[8], fours[8];
  UNROLL for (int k = 0; k < 8; ++k) twos[k] = pick(ring[2 * k], ring[2 * k + 1], is_dark);
  UNROLL for (int k = 0; k < 8; ++k) fours[k] = pick(twos[k], twos[(k + 1) % 8], is_dark);
  UNROLL for (int k = 0; k < 8; ++k) {
    const uchar end = pick(ring[(2 * k + 15) % 16], ring[(2 * k + 8) % 16], !is_dark);
    best = pick(best, pick(end, pick(fours[k], fours[(k + 2) % 8], is_dark), is_dark), !is_dark);
  }
  return best;
}

// The score of the 7x7 window that starts at `x`, or with `is_rough` a quick bound on it.
INLINE uchar fast_score(const Step* s, global const uchar* x, int is_rough) {
  const ptrdiff_t turn[] = {3, 4, 5, 6, 6, 6, 5, 4, 3, 2, 1, 0, 0, 0, 1, 2}, width = s->width;
  uchar ring[16], centre = x[3 * width + 3];
  UNROLL for (int k = 0; k < 16; ++k) ring[k] = x[turn[(k + 12) % 16] * width + turn[k]];
  const uchar bright = max(min(max(ring[0], ring[8]), max(ring[4], ring[12])), centre);
  const uchar dark = min(max(min(ring[0], ring[8]), min(ring[4], ring[12])), centre);
  const uchar most = max((uchar)((is_rough ? bright : best_arc(ring, centre, 0)) - centre),
                         (uchar)(centre - (is_rough ? dark : best_arc(ring, centre, 1))));
  return most > (uchar)s->low ? most - 1 : 0;
}

// Of a run of `size` among `count` windows. In photos, most runs need only the bound.
INLINE void fast_scores(const Step* s, ptrdiff_t i) {
  const ptrdiff_t start = i * s->size, end = min((int)start + s->size, s->count);
  uchar most = 0;
  for (ptrdiff_t k = start; k < end; ++k) most |= s->output[k] = fast_score(s, s->first + k, 1);
  if (!most) return;
  AR_INDEPENDENT for (ptrdiff_t k = start; k < end; ++k) {
    s->output[k] = fast_score(s, s->first + k, 0);
  }
}

// Of one cell of a region, which `second` gives as its image, left, top, width and height.
INLINE void roi_pool(const Step* s, ptrdiff_t i) {
  global const int* region = AS(int, second) + i / (s->high * s->low) * 5;
  const int row = i / s->low % s->high, column = i % s->low;
  const int left = max(region[1] + column * region[3] / s->low, 0);
  const int right = min(region[1] + (column + 1) * region[3] / s->low, s->width);
  const int top = max(region[2] + row * region[4] / s->high, 0);
  const int bottom = min(region[2] + (row + 1) * region[4] / s->high, s->height);
  global float* best = AS(float, output) + i * s->size;
  for (int c = 0; c < s->size; ++c) best[c] = left < right && top < bottom ? -INFINITY : 0;
  for (int y = top; y < bottom; ++y) {
    const int line = (region[0] * s->height + y) * s->width;
    for (int x = left; x < right; ++x) {
      global float* pixel = AS(float, first) + (line + x) * s->size;
      for (int c = 0; c < s->size; ++c) best[c] = pixel[c] > best[c] ? pixel[c] : best[c];
    }
  }
}

#define PATCH 32  // whatever the window, a patch's rows are this long, which is whole vectors

// Samples `rows` rows from (x, y) on, with 5 fraction bits. The border is replicated.
INLINE void sample_patch(const Step* s, global const uchar* image, float x, float y, int rows,
                         short* patch) {
  const int left = (int)floor(x), top = (int)floor(y);
  const short across = (int)((x - left) * 128 + 0.5f), down = (int)((y - top) * 128 + 0.5f);
  short lines[PATCH * PATCH];
  for (ptrdiff_t r = 0; r <= rows; ++r) {
    global const uchar* from = image + clamp(top + (int)r, 0, s->height - 1) * s->width;
    short* line = lines + r * PATCH;
    if (left >= 0 && left + PATCH < s->width) {
      from += left;
      for (int c = 0; c < PATCH; ++c) line[c] = from[c] * (128 - across) + from[c + 1] * across;
      continue;
    }
    for (int c = 0; c < PATCH; ++c) {
      line[c] = from[clamp(left + c, 0, s->width - 1)] * (128 - across) +
                from[clamp(left + c + 1, 0, s->width - 1)] * across;
    }
  }
  for (ptrdiff_t k = 0; k < rows * PATCH; ++k) {
    patch[k] = (lines[k] * (short)(128 - down) + lines[k + PATCH] * down + 256) >> 9;
  }
}

// Two rows of products fit in 31 bits, as a window has at most 29 columns.
INLINE float patch_dot(const short* a, const short* b, int rows) {
  int64_t total = 0;
  for (int r = 0; r < rows; r += 2, a += 2 * PATCH, b += 2 * PATCH) {
    int sum = 0;
    for (int c = 0; c < 2 * PATCH; ++c) sum += a[c] * b[c];
    total += sum;
  }
  return (float)total * 0x1p-20f;
}

INLINE int is_near(const Step* s, float x, float y) {
  return x > -PATCH && y > -PATCH && x < s->width && y < s->height;
}

// Lucas-Kanade on one level. `third` has each window's corner, and `fourth` a guess of its shift.
// The result is a better shift, and 1 if the window has enough texture to tell.
INLINE void lucas_kanade(const Step* s, ptrdiff_t i) {
  const float x = AS(float, third)[2 * i], y = AS(float, third)[2 * i + 1];
  global float* result = AS(float, output) + 3 * i;
  float u = result[0] = AS(float, fourth)[2 * i], v = result[1] = AS(float, fourth)[2 * i + 1];
  result[2] = 0;
  if (!is_near(s, x, y)) return;
  short old[PATCH * PATCH + 2] = {0}, moved[PATCH * PATCH] = {0};
  short gx[PATCH * PATCH], gy[PATCH * PATCH];
  const ptrdiff_t side = s->size, cells = (side + 1) * PATCH;
  sample_patch(s, s->first, x - 1, y - 1, side + 2, old);
  for (ptrdiff_t k = 0; k < cells; ++k) {
    const short *a = old + k, *b = a + PATCH, *c = b + PATCH;
    const int is_in = -(((short)k % PATCH < (short)side) & ((short)k < (short)(side * PATCH)));
    gx[k] = (3 * (a[2] - a[0] + c[2] - c[0]) + 10 * (b[2] - b[0]) + 16) >> 5 & is_in;
    gy[k] = (3 * (c[0] - a[0] + c[2] - a[2]) + 10 * (c[1] - a[1]) + 16) >> 5 & is_in;
  }
  const float xx = patch_dot(gx, gx, side), xy = patch_dot(gx, gy, side);
  const float yy = patch_dot(gy, gy, side), least = 1e-4f * (side * side);
  const float determinant = xx * yy - xy * xy;
  if (xx <= least || (xx - least) * (yy - least) <= xy * xy) return;
  float last_u = 0, last_v = 0;
  for (int turn = 0; turn < s->count && is_near(s, x + u, y + v); ++turn) {
    sample_patch(s, s->second, x + u, y + v, side, moved);
    for (ptrdiff_t k = 0; k < cells; ++k) moved[k] -= old[k + PATCH + 1];
    const float bx = patch_dot(moved, gx, side), by = patch_dot(moved, gy, side);
    const float du = divide_float(xy * by - yy * bx, determinant);
    const float dv = divide_float(xy * bx - xx * by, determinant);
    const int swings = turn && fabs(du + last_u) < 0.01f && fabs(dv + last_v) < 0.01f;
    u += swings ? du * 0.5f : du, v += swings ? dv * 0.5f : dv;
    if (swings || du * du + dv * dv <= s->limit) break;
    last_u = du, last_v = dv;
  }
  result[0] = u, result[1] = v, result[2] = 1;
}
