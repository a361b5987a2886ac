// Vector types, and the operations on them that kernels are written in. Arithmetic, comparisons
// and ?: come from the compiler's vector extension. Nothing is contracted: use `fma`.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <type_traits>  // which makes no code for the linker to share

#if defined(AR_PORTABLE)
#define AR_VECTOR_BYTES 16
#define AR_INSTRUCTIONS "portable.h"
#elif defined(__AVX512F__)
#include <immintrin.h>
#define AR_VECTOR_BYTES 64
#define AR_INSTRUCTIONS "avx512.h"
#elif defined(__AVX2__)
#include <immintrin.h>
#define AR_VECTOR_BYTES 32
#define AR_INSTRUCTIONS "avx2.h"
#else
#include <arm_neon.h>
#define AR_VECTOR_BYTES 16
#define AR_INSTRUCTIONS "neon.h"
#endif

// Instrumented tiles would take many minutes to compile if they were unrolled and inlined.
#if defined(__SANITIZE_ADDRESS__)
#define AR_INLINE inline
#define AR_INLINE_LAMBDA
#define AR_UNROLL
#else
#define AR_INLINE inline __attribute__((always_inline))
#define AR_INLINE_LAMBDA __attribute__((always_inline))
#define AR_UNROLL _Pragma("GCC unroll 32")
#endif
#define AR_NOINLINE __attribute__((noinline))

// Promises that the turns of a loop touch different memory.
#if defined(__clang__)
#define AR_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define AR_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace armrun {
namespace {

constexpr int kVectorBytes = AR_VECTOR_BYTES;
constexpr int kLanes = kVectorBytes / 4;

// The type of quantized activations: what the architecture's dot products take.
#if defined(__x86_64__)
using Byte = uint8_t;
#else
using Byte = int8_t;
#endif

template <typename T, int Count = kVectorBytes / sizeof(T)>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Count * sizeof(T))));
};
template <typename T, int Count = kVectorBytes / sizeof(T)>
using Vector = typename VectorOf<T, Count>::Type;

using F32 = Vector<float>;
using I32 = Vector<int32_t>;
using U32 = Vector<uint32_t>;
using I64 = Vector<int64_t>;
using I16 = Vector<int16_t>;
using U16 = Vector<uint16_t>;
using I8 = Vector<int8_t>;
using U8 = Vector<uint8_t>;
using Bytes = Vector<Byte>;

// A number as a type, so that a lambda can take it as a constant.
template <int Value>
using Constant = std::integral_constant<int, Value>;

// The bits of a float16.
struct Half {
  uint16_t bits;
};

// As many 32-bit lanes as a vector has bytes, in order.
struct Quad {
  I32 part[4];
};

// With memcpy in place of this, gcc 12 keeps NEON accumulators on the stack.
template <typename V>
struct __attribute__((packed, may_alias)) Unaligned {
  V value;
};

template <typename V>
AR_INLINE V load(const void* from) {
  return static_cast<const Unaligned<V>*>(from)->value;
}

template <typename V>
AR_INLINE void store(void* to, V value) {
  static_cast<Unaligned<V>*>(to)->value = value;
}

// x - 0 is x for every float, -0 included, so this compiles to a bare broadcast.
template <typename V, typename T>
AR_INLINE V splat(T value) {
  return value - V{};
}

// For numbers and integer vectors. Each instruction set has its own for float vectors.
template <typename V>
AR_INLINE V min(V a, V b) {
  return b < a ? b : a;
}

template <typename V>
AR_INLINE V max(V a, V b) {
  return b > a ? b : a;
}

AR_INLINE F32 magnitude(F32 x) { return (F32)((I32)x & INT32_MAX); }

// `size` must not be negative.
AR_INLINE F32 with_sign(F32 size, F32 sign) { return (F32)((I32)size | ((I32)sign & INT32_MIN)); }

// Lane i is lane Pick(i, lanes) of `a` followed by `b`.
template <int (*Pick)(int, int), typename V, int... Lane>
AR_INLINE V shuffle(V a, V b) {
  constexpr int kCount = sizeof(V) / sizeof(a[0]);
  if constexpr (sizeof...(Lane) < kCount) {
    return shuffle<Pick, V, Lane..., sizeof...(Lane)>(a, b);
  } else {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, Pick(Lane, kCount)...);
#else
    return __builtin_shuffle(a, b, decltype(a < b){Pick(Lane, kCount)...});
#endif
  }
}

constexpr int even_lanes(int lane, int) { return 2 * lane; }

// The low bits of each lane, in order.
AR_INLINE U16 low_words(I32 a, I32 b) { return shuffle<even_lanes>((U16)a, (U16)b); }
AR_INLINE U8 low_bytes(Quad x) {
  const U16 low = low_words(x.part[0], x.part[1]), high = low_words(x.part[2], x.part[3]);
  return shuffle<even_lanes>((U8)low, (U8)high);
}

// Stores the first `bytes` of a vector, fewer than all, in pieces that halve.
template <int Size>
AR_INLINE void store_pieces(char* to, Vector<uint8_t, Size> value, int bytes) {
  if constexpr (Size > 8) {
    union {
      Vector<uint8_t, Size> whole;
      Vector<uint8_t, Size / 2> half[2];
    } split = {value};
    Vector<uint8_t, Size / 2> rest = split.half[0];
    if (bytes & Size / 2) store(to, rest), to += Size / 2, rest = split.half[1];
    store_pieces<Size / 2>(to, rest, bytes);
  } else {
    uint64_t rest = (uint64_t)value;
    if (bytes & 4) store<uint32_t>(to, rest), to += 4, rest >>= 32;
    if (bytes & 2) store<uint16_t>(to, rest), to += 2, rest >>= 16;
    if (bytes & 1) store<uint8_t>(to, rest);
  }
}

// Loads fewer bytes than a vector holds. The rest are zero.
template <int Size>
AR_INLINE Vector<uint8_t, Size> load_pieces(const char* from, int bytes) {
  if constexpr (Size > 8) {
    using Piece = Vector<uint8_t, Size / 2>;
    const int skipped = bytes & Size / 2;
    const Piece rest = load_pieces<Size / 2>(from + skipped, bytes);
    const union {
      Piece half[2];
      Vector<uint8_t, Size> whole;
    } joined = {{skipped ? load<Piece>(from) : rest, skipped ? rest : Piece{}}};
    return joined.whole;
  } else {
    uint64_t value = bytes & 1 ? load<uint8_t>(from + (bytes & 6)) : 0;
    if (bytes & 2) value = value << 16 | load<uint16_t>(from + (bytes & 4));
    if (bytes & 4) value = value << 32 | load<uint32_t>(from);
    return (Vector<uint8_t, 8>)value;
  }
}

// Each instruction set defines:
//   fma(a, b, c)                                 a * b + c, fused where the hardware can
//   min(a, b), max(a, b)                         of F32; NaN if b is NaN
//   round_to_int(x)                              to nearest, halves to even, for |x| < 2^31
//   minimum(a, b), maximum(a, b)                 of F32; NaN if either is
//   min_number(a, b), max_number(a, b)           of F32; a if b is NaN. a must not be
//   round_even, round_away, round_down, round_up, square_root
//   saturate_to_int(x)                           towards zero; NaN gives 0
//   high_multiply(a, b), rounding_shift(x, n)    of I32, as in ir/values.py
//   any(mask)                                    of a comparison's result
//   load_wide(from)                              kLanes narrow integers as I32, or Halves as F32
//   store_halves(to, x)                          an F32 as Halves
//   load_quad(from), saturate_quad(x)            a vector of bytes to a Quad, and a Quad to Bytes
//   load_words(from), saturate_words(a, b)       uint8 to a U16, and two I16 to a U8
//   high_words(a, b)                             the high halves of the products of two U16
//   picked(bytes, index)                         16 of 16 bytes
//   ByteTable{entries}(index)                    a U8 through 256 entries
#include AR_INSTRUCTIONS

// The first `bytes` of a vector, up to all of it. No other memory is touched; the rest loads as 0.
template <typename V>
AR_INLINE V load_part(const void* from, int bytes) {
#if AR_VECTOR_BYTES == 64
  return (V)_mm512_maskz_loadu_epi8(_bzhi_u64(~uint64_t{0}, bytes), from);
#else
  return (V)(bytes == kVectorBytes ? load<U8>(from)
                                   : load_pieces<kVectorBytes>((const char*)from, bytes));
#endif
}

template <typename V>
AR_INLINE void store_part(void* to, V value, int bytes) {
#if AR_VECTOR_BYTES == 64
  _mm512_mask_storeu_epi8(to, _bzhi_u64(~uint64_t{0}, bytes), (__m512i)value);
#else
  bytes == kVectorBytes ? store(to, (U8)value)
                        : store_pieces<kVectorBytes>((char*)to, (U8)value, bytes);
#endif
}

// The offsets are in bytes.
AR_INLINE U32 words_at(const uint8_t* base, I32 offsets) {
#if AR_VECTOR_BYTES == 64
  return (U32)_mm512_i32gather_epi32((__m512i)offsets, base, 1);
#elif AR_VECTOR_BYTES == 32
  return (U32)_mm256_i32gather_epi32((const int*)base, (__m256i)offsets, 1);
#else
  return U32{load<uint32_t>(base + offsets[0]), load<uint32_t>(base + offsets[1]),
             load<uint32_t>(base + offsets[2]), load<uint32_t>(base + offsets[3])};
#endif
}

// NaN stays NaN.
template <typename V>
AR_INLINE V clamp(V x, V low, V high) {
  return min(high, max(low, x));
}

AR_INLINE F32 prelu(F32 x, F32 slope) { return x < 0 ? x * slope : x; }
AR_INLINE F32 to_float(I32 x) { return __builtin_convertvector(x, F32); }

}  // namespace
}  // namespace armrun
