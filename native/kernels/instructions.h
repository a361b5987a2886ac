// The instructions of a map. ir/values.py states what they compute.
#pragma once

#include "elementary.h"
#include "map.h"
#include "reduction_loops.h"

namespace armrun {
namespace {
namespace op {

// The forms of instruction. The accumulator is the left operand, unless it is Swapped.

template <typename T, auto Function>
AR_INLINE void unary(State& s) {
  s.update<Vector<T>>([](Vector<T> x, int) AR_INLINE_LAMBDA { return Function(x); });
}

template <typename T, auto Function, bool Swapped = false>
AR_INLINE void binary(State& s) {
  using V = Vector<T>;
  const char* from = s.address(s.instruction.first);
  const auto apply = [](V x, V y) AR_INLINE_LAMBDA {
    return (V)(Swapped ? Function(y, x) : Function(x, y));
  };
  if (s.instruction.first.is_scalar) {
    const V y = splat<V>(load<T>(from));
    s.update<V>([&](V x, int) AR_INLINE_LAMBDA { return apply(x, y); });
  } else {
    s.update<V>([&](V x, int i)
                    AR_INLINE_LAMBDA { return apply(x, load<V>(from + i * kVectorBytes)); });
  }
}

template <typename From, typename To, auto Function>
AR_INLINE void unary_lanes(State& s) {
  s.update_lanes<From, To>([](From x, int) { return Function(x); });
}

template <typename From, typename To>
AR_INLINE void convert(State& s) {
  s.update_lanes<From, To>([](From x, int) { return To(x); });
}

template <typename T, auto Function>
AR_INLINE void binary_lanes(State& s) {
  const T* y = s.address<T>(s.instruction.first);
  const int step = !s.instruction.first.is_scalar;
  s.update_lanes<T, T>([=](T x, int i) { return Function(x, y[i * step]); });
}

// Loads and stores, which also keep and fetch intermediate values.

template <typename T>
AR_INLINE void read(State& s) {
  using Lane = LaneOf<T>;
  const T* from = s.address<T>(s.instruction.first);
  if (s.instruction.first.is_scalar) {
    const auto value = splat<Vector<Lane>>(Lane(load<T>(from)));
    s.update<Vector<Lane>>([&](auto, int) { return value; });
  } else if constexpr (sizeof(T) == 1) {
    const Quad low = load_quad(from), high = load_quad(from + kVectorBytes);
    s.update<I32>([&](I32, int i) AR_INLINE_LAMBDA { return (i < 4 ? low : high).part[i % 4]; });
  } else if constexpr (sizeof(T) == 2) {
    s.update<I32>([&](I32, int i) { return load_wide(from + i * kLanes); });
  } else {
    s.update<Vector<T>>(
        [&](auto, int i) { return load<Vector<T>>((char*)from + i * kVectorBytes); });
  }
}

AR_INLINE void read_unsigned(State& s) {
  const uint32_t* from = s.address<uint32_t>(s.instruction.first);
  const int step = !s.instruction.first.is_scalar;
  s.update_lanes<int64_t, int64_t>([=](int64_t, int i) { return from[i * step]; });
}

AR_INLINE void read_halves(State& s) {
  const Half* from = s.address<Half>(s.instruction.first);
  if (s.instruction.first.is_scalar) {
    store(s.machine.spill, splat<U16>(from->bits));
    const F32 value = load_wide((const Half*)s.machine.spill);
    s.update<F32>([&](F32, int) { return value; });
  } else {
    s.update<F32>([&](F32, int i) { return load_wide(from + i * kLanes); });
  }
}

template <int Size>
AR_INLINE void write(State& s) {
  char* to = s.address(s.instruction.first);
  AR_UNROLL for (int i = 0; i < 2 * Size; ++i, to += kVectorBytes) {
    if constexpr (Size == 1) {
      store(to, low_bytes({{s.x[4 * i], s.x[4 * i + 1], s.x[4 * i + 2], s.x[4 * i + 3]}}));
    } else if constexpr (Size == 2) {
      store(to, low_words(s.x[2 * i], s.x[2 * i + 1]));
    } else {
      store(to, Size == 4 ? s.x[i % kChunkVectors] : ((I32*)s.machine.spill)[i]);
    }
  }
}

AR_INLINE void write_halves(State& s) {
  Half* to = s.address<Half>(s.instruction.first);
  AR_UNROLL for (int i = 0; i < kChunkVectors; ++i) store_halves(to + i * kLanes, (F32)s.x[i]);
}

// Instructions with two operands in memory, or with a way to fail.

// The bounds are numbers.
template <typename T>
AR_INLINE void limit(State& s) {
  using V = Vector<T>;
  const V low = splat<V>(*s.address<T>(s.instruction.first));
  const V high = splat<V>(*s.address<T>(s.instruction.second));
  s.update<V>([&](V x, int) { return clamp(x, low, high); });
}

template <typename T>
AR_INLINE void select(State& s) {
  const MapOperand &first = s.instruction.first, &second = s.instruction.second;
  const T *chosen = s.address<T>(first), *other = s.address<T>(second);
  if constexpr (sizeof(T) == 8) {
    s.update_lanes<int32_t, T>([&](int32_t x, int i) {
      return x ? chosen[first.is_scalar ? 0 : i] : other[second.is_scalar ? 0 : i];
    });
  } else {
    s.update<I32>([&](I32 x, int i) AR_INLINE_LAMBDA {
      const I32 a = first.is_scalar ? splat<I32>(*chosen) : load<I32>(chosen + i * kLanes);
      return x ? a : second.is_scalar ? splat<I32>(*other) : load<I32>(other + i * kLanes);
    });
  }
}

// The second operand is the last index. Hardware gathers are no quicker than this loop.
template <typename T>
AR_INLINE void table(State& s) {
  const T* entries = s.address<T>(s.instruction.first);
  const I32 last = splat<I32>(*s.address<int32_t>(s.instruction.second));
  s.update<I32>([&](I32 x, int) { return clamp(x, I32{}, last); });
  s.update_lanes<uint32_t, int32_t>([=](uint32_t index, int) { return entries[index]; });
}

// The lowest integer over -1 wraps, where the hardware would trap.
template <typename T, bool Remainder>
AR_INLINE void divide_integers(State& s) {
  const T* divisors = s.address<T>(s.instruction.first);
  const int step = !s.instruction.first.is_scalar;
  Machine& machine = s.machine;
  s.update_lanes<T, T>([=, &machine](T x, int i) {
    const T y = divisors[i * step];
    if (y == 0) machine.status = kDivisionByZero;
    return y == 0 || y == -1 ? (Remainder ? 0 : -x) : Remainder ? x % y : x / y;
  });
}

// The arithmetic. X is a vector of any lane type.

// clang-format off
template <typename X> constexpr int kBits = 8 * sizeof(X{}[0]);
template <typename X> AR_INLINE X add(X a, X b) { return a + b; }
template <typename X> AR_INLINE X subtract(X a, X b) { return a - b; }
template <typename X> AR_INLINE X multiply(X a, X b) { return a * b; }
template <typename X> AR_INLINE X lesser(X a, X b) { return minimum(a, b); }
template <typename X> AR_INLINE X greater(X a, X b) { return maximum(a, b); }
template <typename X> AR_INLINE X negate(X x) { return -x; }
template <typename X> AR_INLINE X absolute(X x) { return x < 0 ? -x : x; }
template <typename X> AR_INLINE auto less(X a, X b) { return (a < b) & 1; }
template <typename X> AR_INLINE auto less_equal(X a, X b) { return (a <= b) & 1; }
template <typename X> AR_INLINE auto equal(X a, X b) { return (a == b) & 1; }
template <typename X> AR_INLINE auto not_equal(X a, X b) { return (a != b) & 1; }
template <typename X> AR_INLINE X both(X a, X b) { return a & b; }
template <typename X> AR_INLINE X either(X a, X b) { return a | b; }
template <typename X> AR_INLINE X differ(X a, X b) { return a ^ b; }
template <typename X> AR_INLINE X shift_left(X a, X b) { return a << (b & (kBits<X> - 1)); }
template <typename X> AR_INLINE X shift_right(X a, X b) { return a >> (b & (kBits<X> - 1)); }
// clang-format on

AR_INLINE F32 divide(F32 a, F32 b) { return a / b; }
AR_INLINE F32 hard_swish(F32 x) { return x * within(x + 3, 0, 6) * (1.0f / 6); }
AR_INLINE float sine(float x) { return __builtin_sinf(x); }
AR_INLINE float cosine(float x) { return __builtin_cosf(x); }
AR_INLINE float power(float x, float y) { return __builtin_powf(x, y); }
AR_INLINE float angle(float y, float x) { return __builtin_atan2f(y, x); }
AR_INLINE float remainder(float x, float y) { return __builtin_fmodf(x, y); }
AR_INLINE int32_t zeros32(int32_t x) { return x ? __builtin_clz(x) : 32; }
AR_INLINE int64_t zeros64(int64_t x) { return x ? __builtin_clzll(x) : 64; }

AR_INLINE int64_t saturate_to_long(float x) {
  return x >= 0x1p63f ? INT64_MAX : x <= -0x1p63f ? INT64_MIN : x == x ? int64_t(x) : 0;
}

AR_INLINE I64 rounding_shift_long(I64 x, I64 counts) {
  using U64 = Vector<uint64_t>;
  const U64 n = (U64)counts & 63;
  const I64 shifted = (I64)(((U64)absolute(x) + ((U64{} + 1) << n >> 1)) >> n);
  return x < 0 ? -shifted : shifted;
}

AR_INLINE int64_t scale_double(int64_t x, int64_t bits) {
  const double product = clamp<double>(x * load<double>(&bits), INT32_MIN, INT32_MAX);
  return product == product ? int64_t(product + __builtin_copysign(0.5 - 0x1p-54, product)) : 0;
}

}  // namespace op
}  // namespace
}  // namespace armrun
