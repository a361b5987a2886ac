// What every kernel may use. OpenCL C 1.2, without doubles.
//
// Before this text come a step's switches, as macros, and its `Step`: a struct of pointers and
// numbers. Each operand also has a macro for its element type, such as INPUT for `input`. Under
// SPECIALISED the numbers are constants, so tests of them cost nothing and loops over them unroll.

// Each operation rounds on its own, as on the CPU. Sums of products ask for `mad`.
#pragma OPENCL FP_CONTRACT OFF

#define INLINE static inline __attribute__((always_inline))
#define PRAGMA(words) _Pragma(#words)
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(count) PRAGMA(unroll count)
#if SPECIALISED
#define UNROLL_KNOWN UNROLL
#else
#define UNROLL_KNOWN UNROLL_BY(1)
#endif

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define CONVERT(type) JOIN(convert_, VECTOR(type))

// Four neighbours. Unless `whole` says that they are all there and aligned, only `count` are
// touched. These are macros because OpenCL C has no templates.
#define LOAD4(type, p, whole, count)                                                \
  ((whole) ? GET4(type, p)                                                          \
           : (VECTOR(type))(GET(p, 0), GET(p, (count) > 1), GET(p, (count) > 2 ? 2 : 0), \
                            GET(p, (count) > 3 ? 3 : 0)))
#define STORE4(type, p, whole, count, value) \
  if (whole) {                               \
    PUT4(type, p, value);                    \
  } else {                                   \
    PUT(p, 0, (value).x);                    \
    if ((count) > 1) PUT(p, 1, (value).y);   \
    if ((count) > 2) PUT(p, 2, (value).z);   \
    if ((count) > 3) PUT(p, 3, (value).w);   \
  }

#if HALVES  // every device can store them, and they are floats once they are loaded
#define VECTOR(type) float4
#define GET(p, i) vload_half(i, p)
#define GET4(type, p) vloada_half4(0, p)
#define PUT(p, i, value) vstore_half_rte(value, i, p)
#define PUT4(type, p, value) vstorea_half4_rte(value, 0, p)
#else
#define VECTOR(type) JOIN(type, 4)
#define GET(p, i) (p)[i]
#define GET4(type, p) (*(global const VECTOR(type)*)(p))
#define PUT(p, i, value) (p)[i] = (value)
#define PUT4(type, p, value) *(global VECTOR(type)*)(p) = (value)
#endif

#define IS_NAN(x) ((x) != (x))  // for any type, which isnan is not

// NaN in `x` stays, and so does a NaN on either side of a minimum or a maximum.
#define CLAMP(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))
#define MINIMUM(a, b) ((a) < (b) || IS_NAN(a) ? (a) : (b))
#define MAXIMUM(a, b) ((a) > (b) || IS_NAN(a) ? (a) : (b))

// These take `x` into a running extreme, and skip NaN.
#define MIN_NUMBER(best, x) ((x) < (best) ? (x) : (best))
#define MAX_NUMBER(best, x) ((x) > (best) ? (x) : (best))

// Takes the lowest digit, of this base, off an index.
INLINE int take(uint* index, uint base) {
  const uint digit = *index % base;
  *index /= base;
  return digit;
}

INLINE int high_multiply_int(int a, int b) {
  return min(((long)a * b + (1 << 30)) >> 31, (long)INT_MAX);
}

INLINE int rounding_shift_int(int x, int count) {
  const int mask = (1u << count) - 1;
  return (x >> count) + ((x & mask) > (mask >> 1) + (x < 0));
}

// Correctly rounded, because quantization rounds quotients to integers. OpenCL allows an error of
// 2.5 ulp, so where the device promises no better, exact remainders settle the last bit.
INLINE float divide_float(float a, float b) {
  float q = a / b;
#if !EXACT_DIVISION
  if (isnormal(q) && isnormal(a * 0x1p-26f)) {
    q += fma(-q, b, a) / b;
    const float rest = fma(-q, b, a);
    const float next = nextafter(q, (rest > 0) == (b > 0) ? INFINITY : -INFINITY);
    if (fabs(fma(-next, b, a)) < fabs(rest)) q = next;
  }
#endif
  return q;
}

// Work-items that share one result each hold a part of it, and meet in local memory. This gives
// the first of the PARTS slots of `s->shared` that are `spacing` apart, once all are filled.
#define SHARE(s, value, part, spacing)                                  \
  (barrier(CLK_LOCAL_MEM_FENCE), (s)->shared[get_local_id(0)] = (value), \
   barrier(CLK_LOCAL_MEM_FENCE), (s)->shared + get_local_id(0) - (part) * (spacing))
