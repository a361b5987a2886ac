// From a tile of sums to the output: what convolution, depthwise and Winograd kernels end with.
#pragma once

#include "bytes.h"
#include "dot.h"
#include "elementary.h"
#include "kernel.h"
#include "matrix.h"

#define AR_EACH(r, c) \
  AR_UNROLL for (int r = 0; r < Rows; ++r) AR_UNROLL for (int c = 0; c < Cols; ++c)

namespace armrun {
namespace {

// Hides how an address came about. gcc would keep a register for each constant offset from it.
template <typename T>
AR_INLINE T* opaque(T* address) {
  asm("" : "+r"(address));
  return address;
}

AR_INLINE void prefetch(uintptr_t address) { __builtin_prefetch((const void*)address, 0, 2); }

// For a kernel that reads its weights once, from memory, Count bytes at a time. The hardware's own
// prefetching gave 6 to 8 GB/s on a Skylake core, and this gives 10. It runs on into the next
// layer.
template <int Count>
AR_INLINE void stream_ahead(const char* weights) {
  AR_UNROLL for (int i = 0; i < Count; i += 64) prefetch(uintptr_t(weights) + 6144 + i);
}

AR_INLINE void prefetch_epilogue(const Epilogue& e, intptr_t channel, int count) {
  for (intptr_t at = 4 * channel; e.weight_sums && at < 4 * (channel + count); at += 64) {
    prefetch(uintptr_t(e.scales) + at), prefetch(uintptr_t(e.weight_sums) + at);
  }
}

// An epilogue with its addresses worked out, from some pixel on.
struct Target {
  const Epilogue& params;
  char* output;
  const char* residual;
  int64_t step, residual_step;
  const float* input_scales;
  const int32_t* input_zeros;
  ByteLimits limits;
};

AR_INLINE Target target_at(const Epilogue& e, const Frame& frame, int64_t pixel, int image) {
  const int64_t group = e.scales_per_pixel ? pixel : image;
  const char* residual = at(frame, e.residual);
  const bool hybrid = e.output_stage == kHybrid;
  return {
      e,
      at(frame, e.output) + pixel * e.output_step,
      residual ? residual + pixel * e.residual_step : nullptr,
      e.output_step,
      e.residual_step,
      hybrid ? at<float>(frame, e.input_scales) + group : nullptr,
      hybrid ? at<int32_t>(frame, e.input_zeros) + group : nullptr,
      {splat<I16>(int16_t(e.zero_point)), splat<Bytes>(Byte(e.low)), splat<Bytes>(Byte(e.high))}};
}

// Where a tile goes: its first pixel and channel, and how many of its channels are real.
struct Place {
  intptr_t pixel, channel;
  int count;
};

template <typename V, int Rows, int Cols>
AR_INLINE void clamp_tile(V (&tile)[Rows][Cols], const float (&bounds)[2]) {
  const V low = splat<V>(bounds[0]), high = splat<V>(bounds[1]);
  AR_EACH(r, c) tile[r][c] = clamp(tile[r][c], low, high);
}

// The long activations, and what follows them, on stored pixels. Inlined, they would be most of
// every tile's code. Halves are widened for them.
template <int Item>
AR_NOINLINE void revisit_floats(const Target& target, Place place, int rows) {
  const Epilogue& e = target.params;
  const intptr_t step = target.step, other_step = target.residual_step;
  const int join = e.join;
  intptr_t bytes = Item * place.count;
  if (bytes == step && (!join || bytes == other_step)) bytes *= rows, rows = 1;
  const auto read = [](const void* from) AR_INLINE_LAMBDA {
    return Item == 4 ? load<F32>(from) : load_wide((const Half*)from);
  };
  const auto each_vector = [&](auto activate) AR_INLINE_LAMBDA {
    const auto change = [&](void* to, const void* other) AR_INLINE_LAMBDA {
      F32 x = activate(read(to));
      if (join != kAddBefore) x = join == kAddAfter ? x + read(other) : x * read(other);
      Item == 4 ? store(to, x) : store_halves((Half*)to, x);
    };
    const intptr_t first = Item * place.channel;
    char* to = target.output + place.pixel * step + first;
    const char* other = join ? target.residual + place.pixel * other_step + first : to;
    for (; rows; --rows, to += step, other += other_step) {
      intptr_t i = 0;
      for (; i + Item * kLanes <= bytes; i += Item * kLanes) change(to + i, other + i);
      if (const int rest = bytes - i) {
        U8 parts[2] = {load_part<U8>(to + i, rest), load_part<U8>(other + i, rest)};
        change(parts, parts + 1);
        store_part(to + i, parts[0], rest);
      }
    }
  };
  constexpr float kLog2 = -1.44269504f,
                  kGain = 1.59576912f * kLog2;  // 1 + tanh(u) = 2 logistic(2u)
  switch (e.activation) {
    case kSilu:
      return each_vector([](F32 x) AR_INLINE_LAMBDA { return gated(x, x * kLog2); });
    case kGelu:
      return each_vector([](F32 x) AR_INLINE_LAMBDA {
        return x * (error_function(x * 0.707106781f) * 0.5f + 0.5f);
      });
    case kGeluTanh:
      return each_vector([](F32 x) AR_INLINE_LAMBDA {
        return gated(x, x * (x * x * (0.044715f * kGain) + kGain));
      });
    default:
      return each_vector([](F32 x) { return x; });
  }
}

// Only the last vector of a row may be partly real. The caller sees to `revisit_floats`.
template <typename V, int Rows, int Cols>
AR_INLINE void finish(V (&tile)[Rows][Cols], const Target& target, Place place) {
  constexpr int kItem = kItemBytes<V>;
  const Epilogue& e = target.params;
  const int last_bytes = kItem * place.count - (Cols - 1) * kVectorBytes;
  // One pointer moves down the rows. gcc would keep an offset for each vector, on the stack.
  const auto each_vector = [&](auto* first, intptr_t step, auto visit) AR_INLINE_LAMBDA {
    const auto rows = [&](int last) AR_INLINE_LAMBDA {
      auto* row = first + place.pixel * step + kItem * place.channel;
      AR_UNROLL for (int r = 0; r < Rows; ++r, row += step) {
        asm volatile("" : "+r"(row));
        AR_UNROLL for (int c = 0; c < Cols; ++c) {
          visit(tile[r][c], row + c * kVectorBytes, c < Cols - 1 ? kVectorBytes : last);
        }
      }
    };
    last_bytes == kVectorBytes ? rows(kVectorBytes) : rows(last_bytes);
  };
  if (e.clamps_first) clamp_tile(tile, e.first_clamp);
  if (target.residual && e.join == kAddBefore) {
    each_vector(target.residual, target.residual_step,
                [](V& x, const char* from, int bytes) AR_INLINE_LAMBDA {
                  x += bytes == kVectorBytes ? load<V>(from) : load_part<V>(from, bytes);
                });
  }
  if (e.activation == kPrelu) {
    const V* slopes = (const V*)((const char*)e.slopes + kItem * place.channel);
    AR_EACH(r, c) tile[r][c] = prelu(tile[r][c], load<V>(slopes + c));
  } else if (e.activation == kHardSwish) {
    const V sixth = splat<V>(1.f / 6), half = splat<V>(.5f), one = splat<V>(1.f);
    AR_EACH(r, c) tile[r][c] *= clamp(fma(tile[r][c], sixth, half), V{}, one);
  }
  if (e.clamps_last) clamp_tile(tile, e.last_clamp);
  each_vector(target.output, target.step, [](V x, char* to, int bytes) AR_INLINE_LAMBDA {
    bytes == kVectorBytes ? store(to, x) : store_part(to, x, bytes);
  });
}

template <int Rows, int Cols>
AR_INLINE void finish_hybrid(I32 (&sums)[Rows][Cols], const Target& target, Place place) {
  const Epilogue& e = target.params;
  const intptr_t apart = e.scales_per_pixel;
  const float* input_scales = target.input_scales + place.pixel * apart;
  const int32_t* input_zeros = target.input_zeros + place.pixel * apart;
  F32 tile[Rows][Cols];
  AR_UNROLL for (int c = 0; c < Cols; ++c) {
    const intptr_t channel = place.channel + c * kLanes;
    const I32 weight_sums = load<I32>(e.weight_sums + channel);
    const F32 scales = load<F32>(e.scales + channel), bias = load<F32>(e.offsets + channel);
    AR_UNROLL for (int r = 0; r < Rows; ++r) {
      const I32 centred = sums[r][c] - input_zeros[r * apart] * weight_sums;
      tile[r][c] = to_float(centred) * (input_scales[r * apart] * scales) + bias;
    }
    asm("" ::: "memory");  // or gcc holds all the constants in registers, and spills the tile
  }
  finish(tile, target, place);
}

template <int Kind, int Cols>
struct ToBytes {
  const float *scales, *offsets;
  const ByteLimits& limits;

  AR_INLINE explicit ToBytes(const Target& target)
      : scales(target.params.scales), offsets(target.params.offsets), limits(target.limits) {}

  // Four vectors make one of bytes. They come from Share rows, from `row` on.
  template <int Share, int Rows>
  static AR_INLINE Bytes join(const I32 (&tile)[Rows][Cols], int row, const F32 (&by)[Cols],
                              const float* offsets, const ByteLimits& bounds) {
    I32 sums[4];
    F32 each_scale[4];
    const float* each_offset[4];
    AR_UNROLL for (int v = 0; v < 4; ++v) {
      const int c = min(v % (4 / Share), Cols - 1);
      sums[v] = tile[min(row + v / (4 / Share), Rows - 1)][c];
      each_scale[v] = by[c], each_offset[v] = offsets + c * kLanes;
    }
    if (Kind == kPlainBytes) return requantize_plain(sums, each_scale, each_offset);
    if (Kind == kSmallBytes) return requantize_small(sums, each_scale, bounds);
    return requantize(sums, each_scale, bounds);
  }

  // Whole says that all of the tile's channels are real.
  template <bool Whole, int Rows>
  AR_INLINE void put(const I32 (&tile)[Rows][Cols], char* to, intptr_t step, Place place) const {
    constexpr int kShare = Whole ? 4 / Cols : 1;
    const ByteLimits bounds = limits;
    constexpr bool kHasOffsets = Kind == kPlainBytes && kAvoidsConversions;
    const float* own_scales = opaque(scales + place.channel);
    const float* own_offsets = kHasOffsets ? opaque(offsets + place.channel) : own_scales;
    F32 by[Cols];
    AR_UNROLL for (int c = 0; c < Cols; ++c) by[c] = load<F32>(own_scales + c * kLanes);
    AR_UNROLL for (int r = 0; r < Rows; r += kShare) {
      const union {
        Bytes whole;
        Vector<Byte, kVectorBytes / kShare> rows[kShare];
      } bytes = {join<kShare>(tile, r, by, own_offsets, bounds)};
      AR_UNROLL for (int i = 0; i < kShare; ++i, to += step) {
        if (r + i >= Rows) continue;
        asm("" : "+r"(to));  // one pointer that moves, and not one for each row
        if (Whole && Cols != 3) {
          store(to, bytes.rows[i]);
        } else {
          store_part(to, bytes.whole, Whole ? Cols * kLanes : place.count);
        }
      }
    }
  }
};

// Any output stage, for sums that lie in memory.
template <int Cols>
AR_NOINLINE void finish_stored(I32 (*sums)[1][Cols], int rows, const Target& target, Place place) {
  const Epilogue& e = target.params;
  const intptr_t step = target.step, channel = place.channel;
  const auto each_row = [&](auto finish_row) AR_INLINE_LAMBDA {
    char* to = target.output + place.pixel * step + channel * (e.output_stage == kSums ? 4 : 1);
    for (int r = 0; r < rows; ++r, to += step, ++place.pixel) finish_row(sums[r], to);
  };
  const auto through = [&](auto scale) AR_INLINE_LAMBDA {
    each_row([&](auto& row, char* to) AR_INLINE_LAMBDA {
      I32 values[4] = {};
      AR_UNROLL for (int c = 0; c < Cols; ++c) values[c] = scale(row[0][c], channel + c * kLanes);
      store_part(to, narrow(values, target.limits), place.count);
    });
  };
  const auto with = [&](auto to_bytes) AR_INLINE_LAMBDA {
    each_row([&](auto& row, char* to)
                 AR_INLINE_LAMBDA { to_bytes.template put<false>(row, to, step, place); });
  };
  switch (e.output_stage) {
    case kPlainBytes:
      return with(ToBytes<kPlainBytes, Cols>(target));
    case kSmallBytes:
      return with(ToBytes<kSmallBytes, Cols>(target));
    case kBytes:
      return with(ToBytes<kBytes, Cols>(target));
    case kLargeBytes:
      return through([&](I32 sum, intptr_t at) AR_INLINE_LAMBDA {
        const F32 scaled = to_float(sum) * load<F32>(e.scales + at);
        return round_to_int(clamp(scaled, splat<F32>(-512.f), splat<F32>(512.f)));
      });
    case kExactBytes:
      return through([&](I32 sum, intptr_t at) AR_INLINE_LAMBDA {
        const I32 exponents = load<I32>(e.exponents + at);
        const I32 raised = (I32)((U32)sum << (U32)max(exponents, I32{}));
        return rounding_shift(high_multiply(raised, load<I32>(e.multipliers + at)),
                              max(-exponents, I32{}));
      });
    case kHybrid:
      return each_row([&](auto& row, char*)
                          AR_INLINE_LAMBDA { finish_hybrid(row, target, place); });
    default:
      return each_row([&](auto& row, char* to) AR_INLINE_LAMBDA {
        // A depthwise tile keeps its width where fewer channels are left.
        AR_UNROLL for (int c = 0; c < Cols; ++c) {
          const int left = 4 * place.count - c * kVectorBytes;
          if (left > 0) store_part(to + c * kVectorBytes, row[0][c], min(left, kVectorBytes));
        }
      });
  }
}

// Where a tile's code is for no output stage in particular.
constexpr int kAnyStage = -1;

// Calls `run` with the output stage as a constant if tiles can do it in registers, and says if it
// did.
template <typename Run>
AR_INLINE bool with_quick_stage(const Epilogue& e, Run run) {
  if (e.output_stage == kPlainBytes) return run(Constant<kPlainBytes>{}), true;
  if (e.output_stage == kBytes) return run(Constant<kBytes>{}), true;
  if constexpr (kAvoidsConversions) {
    if (e.output_stage == kSmallBytes) return run(Constant<kSmallBytes>{}), true;
  }
  return false;
}

template <int Rows, int Cols>
AR_INLINE void finish_any(I32 (&tile)[Rows][Cols], const Target& target, Place place) {
  I32 sums[Rows][1][Cols];
  AR_EACH(r, c) store(&sums[r][0][c], tile[r][c]);
  finish_stored<Cols>(sums, Rows, target, place);
}

// Gives a function of a tile and its place. Any store might change `target`, for all that the
// compiler knows, so the quick output stages copy what they need beforehand.
template <int Kind, int Cols>
AR_INLINE auto finisher(const Target& target) {
  if constexpr (Kind == kFloats || Kind == kHybrid || Kind == kAnyStage) {
    return [&target](auto& tile, Place place) AR_INLINE_LAMBDA {
      if constexpr (Kind == kFloats) finish(tile, target, place);
      if constexpr (Kind == kHybrid) finish_hybrid(tile, target, place);
      if constexpr (Kind == kAnyStage) finish_any(tile, target, place);
    };
  } else {
    const ToBytes<Kind, Cols> to_bytes(target);
    char* const output = target.output;
    const intptr_t step = target.step;
    return [=](auto& tile, Place place) AR_INLINE_LAMBDA {
      to_bytes.template put<true>(tile, output + place.pixel * step + place.channel, step, place);
    };
  }
}

// Takes bytes that were just written through `mix` and `table`, while they are in the cache.
AR_INLINE void revisit_bytes(const Target& target, int pixels, int channel, int64_t count) {
  const Epilogue& e = target.params;
  if (!e.mix.kind && !e.table) return;
  if (count == target.step && (!e.mix.kind || count == target.residual_step)) {
    count *= pixels, pixels = 1;
  }
  for (int pixel = 0; pixel < pixels; ++pixel) {
    char* row = target.output + pixel * target.step + channel;
    if (e.mix.kind) {
      const char* other = target.residual + pixel * target.residual_step + channel;
      mix_row(e.mix, (const Byte*)row, (const Byte*)other, (Byte*)row, count);
    }
    if (e.table) lookup_row(e.table, (const uint8_t*)row, (uint8_t*)row, count);
  }
}

}  // namespace
}  // namespace armrun
