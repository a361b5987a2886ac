// Exponentials and their kin for float vectors, within a few units in the last place.
// The coefficients are minimax fits of the relative error. Subnormal numbers count as zero.
#pragma once

#include "vector.h"

namespace armrun {
namespace {

constexpr float kInfinity = __builtin_inff();

// ln 2 in two parts. The first is so short that its product with an exponent is exact.
constexpr float kLn2High = 0x1.62e4p-1f, kLn2Low = 0x1.7f7d1cp-20f;

// The constant term comes first.
template <typename... Rest>
AR_INLINE F32 polynomial(F32 x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat<F32>(first);
  } else {
    return fma(polynomial(x, rest...), x, splat<F32>(first));
  }
}

AR_INLINE F32 within(F32 x, float low, float high) {
  return clamp(x, splat<F32>(low), splat<F32>(high));
}

// e^x = 2^n * (1 + excess). The low bits of `biased` hold n + 127.
struct Exponential {
  F32 excess;
  I32 biased;
};

AR_INLINE Exponential split_exponential(F32 x) {
  constexpr float kRounder = 0x1.8p23f + 127;
  const F32 biased = fma(x, splat<F32>(1.44269504f), splat<F32>(kRounder)), n = biased - kRounder;
  const F32 r = fma(n, splat<F32>(-kLn2Low), fma(n, splat<F32>(-kLn2High), x));
  return {
      r * polynomial(r, 0.999999702f, 0.499991477f, 0.166676372f, 0.0418980978f, 0.00829028338f),
      (I32)biased};
}

// For x <= 0. At -88 the exponent's field is 0, and so is the result.
AR_INLINE F32 decay(F32 x) {
  const Exponential e = split_exponential(max(splat<F32>(-88.0f), x));
  const F32 power = (F32)(e.biased << 23);
  return fma(e.excess, power, power);
}

// 2^128 is no float, so the power is applied in two halves.
AR_INLINE F32 exponential(F32 x) {
  const Exponential e = split_exponential(within(x, -104, 89));
  const I32 n = (e.biased << 22 >> 22) - 127, half = n >> 1;
  return (e.excess + 1) * (F32)((half + 127) << 23) * (F32)((n - half + 127) << 23);
}

AR_INLINE F32 logistic(F32 x) {
  const F32 small = decay(-magnitude(x));
  return (x > 0 ? splat<F32>(1.0f) : small) / (small + 1);
}

// x / (1 + 2^t), which is x * logistic(u) for t = -u / ln 2. The power is within 3e-6, and so the
// chain of instructions is half as long as `logistic`'s. It ends as 0 and as infinity.
AR_INLINE F32 gated(F32 x, F32 t) {
  constexpr float kRounder = 0x1.8p23f + 127;
  t = within(t, -127, 128);
  const F32 biased = t + kRounder, r = t - (biased - kRounder);
  const F32 rest =
      polynomial(r, 0.999999261f, 0.693121815f, 0.240247448f, 0.0559178618f, 0.00957010188f);
  return x / fma(rest, (F32)((I32)biased << 23), splat<F32>(1.0f));
}

// x = 2^n * (1 + f), with 1 + f between the square roots of 1/2 and 2.
AR_INLINE F32 logarithm(F32 x) {
  const I32 exponent = ((I32)x - 0x3f3504f3) >> 23;
  const F32 f = (F32)((I32)x - (exponent << 23)) - 1, n = to_float(exponent);
  const F32 curve = polynomial(f, -0.499999911f, 0.333339512f, -0.250017554f, 0.199620724f,
                               -0.165705085f, 0.149179742f, -0.143075213f, 0.087348409f);
  const F32 result = fma(n, splat<F32>(kLn2High), fma(f * f, curve, n * kLn2Low) + f);
  const F32 special = x == 0 ? splat<F32>(-kInfinity) : x < 0 ? splat<F32>(__builtin_nanf("")) : x;
  return ((x > 0) & (x < kInfinity)) ? result : special;
}

// Each of these two fits passes 1 a little before the bound on its argument.
AR_INLINE F32 hyperbolic_tangent(F32 x) {
  x = within(x, -10, 10);
  const F32 s = x * x;
  const F32 p = polynomial(s, 1.0f, 0.133810192f, 0.00349558052f, 2.06089589e-5f, 1.33544953e-8f);
  const F32 q = polynomial(s, 1.0f, 0.467143357f, 0.0258769542f, 0.000328562252f, 7.77648893e-7f);
  return within(x * p / q, -1, 1);
}

AR_INLINE F32 error_function(F32 x) {
  x = within(x, -4.5f, 4.5f);
  const F32 s = x * x;
  const F32 p =
      polynomial(s, 1.12837911f, 0.194117531f, 0.0520451926f, 0.00375325093f, 0.000232338396f);
  const F32 q = polynomial(s, 1.0f, 0.505364358f, 0.114584625f, 0.0147819892f, 0.00109071995f,
                           2.28743374e-5f, -1.07451513e-7f);
  return within(x * p / q, -1, 1);
}

}  // namespace
}  // namespace armrun
