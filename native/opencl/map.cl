// The instructions of a map, named by lane type. The map's own function is printed after them.

#define UNARY(type, name, value) \
  INLINE type name##_##type(type a) { return value; }
#define BINARY(type, name, value) \
  INLINE type name##_##type(type a, type b) { return value; }

#define ANY_LANE(type)                                                                        \
  BINARY(type, minimum, MINIMUM(a, b))                                                        \
  BINARY(type, maximum, MAXIMUM(a, b))                                                        \
  INLINE int less_##type(type a, type b) { return a < b; }                                    \
  INLINE int less_equal_##type(type a, type b) { return a <= b; }                             \
  INLINE int equal_##type(type a, type b) { return a == b; }                                  \
  INLINE int not_equal_##type(type a, type b) { return a != b; }                              \
  INLINE type select_##type(int condition, type a, type b) { return condition ? a : b; }      \
  INLINE type clamp_##type(type x, type low, type high) { return CLAMP(x, low, high); }

// Unsigned arithmetic wraps. Dividing by -1 could overflow, and dividing by 0 fails the run.
#define INTEGER_LANE(type)                                                          \
  BINARY(type, add, (u##type)a + b)                                                 \
  BINARY(type, subtract, (u##type)a - b)                                            \
  BINARY(type, multiply, (u##type)a * b)                                            \
  UNARY(type, negate, -(u##type)a)                                                  \
  UNARY(type, abs, a < 0 ? -(u##type)a : a)                                         \
  BINARY(type, divide, b == -1 ? -(u##type)a : a / (b == 0 || b == -1 ? 1 : b))     \
  BINARY(type, remainder, a % (b == 0 || b == -1 ? 1 : b))                          \
  BINARY(type, and, a & b)                                                          \
  BINARY(type, or, a | b)                                                           \
  BINARY(type, xor, a ^ b)                                                          \
  BINARY(type, shift_left, (u##type)a << b)                                         \
  BINARY(type, shift_right, a >> b)                                                 \
  UNARY(type, leading_zeros, clz(a))                                                \
  INLINE type truncate_##type(float x) { return x != x ? 0 : convert_##type##_sat(x); }

ANY_LANE(float)
ANY_LANE(int)
ANY_LANE(long)
INTEGER_LANE(int)
INTEGER_LANE(long)

BINARY(float, add, a + b)
BINARY(float, subtract, a - b)
BINARY(float, multiply, a * b)
BINARY(float, remainder, fmod(a, b))
BINARY(float, prelu, a < 0 ? a * b : a)
BINARY(float, power, pow(a, b))
BINARY(float, atan2, atan2(a, b))
UNARY(float, negate, -a)
UNARY(float, abs, fabs(a))
UNARY(float, floor, floor(a))
UNARY(float, ceil, ceil(a))
UNARY(float, round_even, rint(a))
UNARY(float, round_away, fabs(a - trunc(a)) >= 0.5f ? trunc(a) + copysign(1.0f, a) : trunc(a))
UNARY(float, hard_swish, a * clamp_float(a + 3, 0, 6) * (1.0f / 6))
UNARY(float, exp, exp(a))
UNARY(float, log, log(a))
UNARY(float, tanh, tanh(a))
UNARY(float, logistic, 1 / (1 + exp(-a)))
UNARY(float, erf, erf(a))
UNARY(float, sin, sin(a))
UNARY(float, cos, cos(a))

// Correctly rounded, as `divide_float` is.
INLINE float sqrt_float(float a) {
  float root = sqrt(a);
#if !EXACT_DIVISION
  if (isnormal(a * 0x1p-26f) && a > 0) {
    root += fma(-root, root, a) / (2 * root);
    const float below = nextafter(root, 0.0f), above = nextafter(root, INFINITY);
    root = fma(-root, above, a) > 0 ? above : fma(-root, below, a) <= 0 ? below : root;
  }
#endif
  return root;
}

INLINE long rounding_shift_long(long x, long count) {
  const long mask = ((ulong)1 << count) - 1;
  return (x >> count) + ((x & mask) > (mask >> 1) + (x < 0));
}

INLINE ulong shift_to_even(ulong x, int count) {
  const ulong kept = x >> count, rest = x - (kept << count);
  return kept + (rest + (kept & 1) > (ulong)1 << (count - 1));
}

// A float64 product in integers: both significands have 53 bits, and so has the rounded product.
INLINE long scale_double_long(long x, long bits) {
  const int exponent = (bits >> 52) & 2047;
  if (!x || !exponent) return 0;
  const ulong magnitude = abs_long(x), one = (ulong)1 << 52;
  const int zeros = clz(magnitude);
  const ulong a = shift_to_even(magnitude << zeros, 11) << 10, b = ((bits & (one - 1)) | one) << 10;
  const ulong high = mul_hi(a, b) | (a * b != 0);
  const int excess = 11 - clz(high);
  const ulong product = shift_to_even(high, excess);
  // The product's last bit is worth 2^-shift.
  const int shift = clamp(1020 + zeros - exponent - excess, 1, 63);
  const long steps = ((product >> (shift - 1)) + 1) >> 1;
  return clamp_long((x ^ bits) < 0 ? -steps : steps, INT_MIN, INT_MAX);
}
