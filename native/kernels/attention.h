// Attention with a running softmax, which visits only the tiles of keys that the mask shows.
//
// Many tokens lie along the vectors. Keys and values are then read one number at a time, in place
// and with any strides, and the softmax needs no sum across lanes. A lone token has nothing to fill
// a vector with, so it takes vectors along whichever axis of the keys and values is dense.
#pragma once

#include "dot.h"
#include "softmax.h"
#include "transformer.h"

namespace armrun {
namespace {

inline void mask_tiles(const MaskTilesParams& p, Frame& frame, Window window) {
  const int64_t tiles = (p.keys + p.tile_keys - 1) / p.tile_keys;
  for (int64_t row = window.row_begin; row < window.row_end; ++row) {
    const float* in = at<float>(frame, p.input) + row * p.keys;
    const float limit = Reducer<kReduceMax, float>::along(in, p.keys) - p.hidden_below;
    uint8_t* out = at<uint8_t>(frame, p.output) + row * tiles;
    for (int64_t tile = 0, i = 0; tile < tiles; ++tile) {
      I32 shown = {};
      for (const int64_t end = min(i + p.tile_keys, p.keys); i < end; i += kLanes) {
        const int count = min<int64_t>(end - i, kLanes);
        shown |= first_lanes<F32>(count) & ~(load_part<F32>(in + i, 4 * count) < limit);
      }
      out[tile] = any(shown);
    }
  }
}

constexpr int64_t kMaxFetched = 64 << 10;  // floats, which then stay in L2

// One head's operands, from some token on.
struct Head {
  const AttentionParams& p;
  const char *query, *key, *value, *mask, *visible, *cos, *sin;
  char* output;
  int tokens;
  bool is_first;  // of this thread to read these keys

  // Calls visit(first, count) for runs of at most `most` keys that any of the tokens can see.
  template <typename Visit>
  AR_INLINE void each_run(int64_t most, Visit visit) const {
    int64_t tile = 0, end = 0;
    const auto advance = [&] { ++tile, end += p.tile_keys; };
    const auto is_seen = [&] {
      char seen = !visible;
      for (int t = tokens; t-- && !seen;) seen = visible[t * p.visible.row + tile];
      return seen;
    };
    for (int64_t first = 0; first < p.keys; first = end) {
      while (end < p.keys && end - first < most && is_seen()) advance();
      end > first ? visit(first, min(end, p.keys) - first) : advance();
    }
  }

  // Asks for a run of keys or of values, whose rows or columns are too short for the hardware to.
  AR_INLINE void fetch(const char* matrix, const Heads& steps, int64_t size, int64_t first,
                       int64_t count) const {
    const bool is_turned = steps.column != 4;
    const int64_t lines = is_turned ? size : count, bytes = 4 * (is_turned ? count : size);
    matrix += first * steps.row;
    for (int64_t line = 0; line < lines; ++line, matrix += is_turned ? steps.column : steps.row) {
      for (int64_t i = 0; i < bytes; i += 64) __builtin_prefetch(matrix + i, 0, 2);
    }
  }

  // Writes a token's query, rotated and scaled, and up to a vector more.
  AR_INLINE void stage_query(int token, float* to) const {
    const float* in = (const float*)(query + token * p.query.row);
    const float scale = p.cap ? p.scale / p.cap : p.scale;
    const int64_t length = cos ? p.depth / 2 : p.depth;
    for (int half = 0; half < 1 + !!cos; ++half) {
      for (int64_t i = 0; i < length; i += kLanes) {
        const auto part = [&](const void* from) {
          return load_part<F32>((const float*)from + i, 4 * min<int64_t>(length - i, kLanes));
        };
        F32 x = part(in + half * length);
        if (cos) {
          const F32 other = part(in + !half * length);
          x = x * part(cos + token * p.cos.row + half * p.cos.column) +
              (half ? other : -other) * part(sin + token * p.sin.row + half * p.sin.column);
        }
        store(to + half * length + i, x * scale);
      }
    }
  }
};

constexpr int odd_lanes(int lane, int) { return 2 * lane + 1; }

// out[o] += sum(matrix[o, i] * x[i]). One of the steps is 4. `out` has a vector to spare.
AR_NOINLINE void add_products(float* out, int64_t outputs, const float* x, int64_t inputs,
                              const char* matrix, int64_t output_step, int64_t input_step) {
  if (input_step != 4) {
    for (int64_t o = 0; o < outputs; o += 4 * kLanes) {
      F32 sums[4] = {};
      const int bytes = 4 * min<int64_t>(outputs - o, 4 * kLanes);
      for (int64_t i = 0; i < inputs; ++i) {
        AR_UNROLL for (int v = 0; v < 4; ++v) {
          const char* from = matrix + i * input_step + 4 * o + min(v * kVectorBytes, bytes);
          const F32 part =
              bytes == 4 * kVectorBytes
                  ? load<F32>(from)
                  : load_part<F32>(from, clamp(bytes - v * kVectorBytes, 0, kVectorBytes));
          sums[v] = fma(part, splat<F32>(x[i]), sums[v]);
        }
      }
      for (int v = 0; v * kVectorBytes < bytes; ++v) {
        store(out + o + v * kLanes, load<F32>(out + o + v * kLanes) + sums[v]);
      }
    }
    return;
  }
  for (int64_t o = 0; o < outputs; o += kLanes) {
    F32 sums[kLanes] = {};
    const int64_t last = min<int64_t>(outputs - o, kLanes) - 1;
    const auto add = [&](int64_t i, auto read) AR_INLINE_LAMBDA {
      const F32 part = read(x + i);
      const char* from = matrix + o * output_step + 4 * i;
      AR_UNROLL for (int r = 0; r < kLanes; ++r) {
        sums[r] = fma(read(from), part, sums[r]);
        from += r < last ? output_step : 0;
      }
    };
    int64_t i = 0;
    for (; i + kLanes <= inputs; i += kLanes) add(i, load<F32>);
    if (i < inputs)
      add(i, [&](const void* from) { return load_part<F32>(from, 4 * (inputs - i)); });
    AR_UNROLL for (int width = kLanes / 2; width; width /= 2) {
      AR_UNROLL for (int r = 0; r < width; ++r) {
        const F32 a = sums[2 * r], b = sums[2 * r + 1];
        sums[r] = shuffle<even_lanes>(a, b) + shuffle<odd_lanes>(a, b);
      }
    }
    store(out + o, load<F32>(out + o) + sums[0]);
  }
}

AR_INLINE F32 capped(F32 x, float cap) { return hyperbolic_tangent(x) * cap; }

// A mask this low swamps any ordinary score. It replaces the others too, as a SELECT does.
AR_INLINE F32 masked(F32 score, F32 mask) { return mask <= -1e30f ? mask : score + mask; }

AR_INLINE void clear(float* to, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) store(to + i, F32{});
}

// Scratch holds the query, the result and the visible keys' scores, each with a vector to spare.
inline void attend_alone(const Head& head, float* scratch) {
  const AttentionParams& p = head.p;
  float *query = scratch, *result = query + p.depth + kLanes, *scores = result + p.width + kLanes;
  head.stage_query(0, query);
  // A decode step finds its cache in memory. The other heads of a group find it where this left it.
  head.each_run(p.keys, [&](int64_t first, int64_t count) {
    if (!head.is_first || count * (p.depth + p.width) > kMaxFetched) return;
    head.fetch(head.key, p.key, p.depth, first, count);
    head.fetch(head.value, p.value, p.width, first, count);
  });
  float* next = scores;
  head.each_run(p.keys, [&](int64_t first, int64_t count) {
    clear(next, count);
    add_products(next, count, query, p.depth, head.key + first * p.key.row, p.key.row,
                 p.key.column);
    for (int64_t i = 0; i < count && (head.mask || p.cap); i += kLanes) {
      F32 x = load<F32>(next + i);
      if (p.cap) x = capped(x, p.cap);
      const int bytes = 4 * min<int64_t>(count - i, kLanes);
      store(next + i,
            head.mask ? masked(x, load_part<F32>(head.mask + 4 * (first + i), bytes)) : x);
    }
    next += count;
  });
  softmax_along(scores, scores, next - scores, 1);
  clear(result, p.width);
  next = scores;
  head.each_run(p.keys, [&](int64_t first, int64_t count) {
    add_products(result, p.width, next, count, head.value + first * p.value.row, p.value.column,
                 p.value.row);
    next += count;
  });
  copy_plane(head.output, {0, 4}, (const char*)result, {0, 4}, 1, p.width, 4);
}

// For each of `outputs` rows of a matrix, sums its `inputs` numbers times those rows of `vectors`.
// start(row, c) gives a sum's first value, and end(row, c, sum) takes its last. A last tile repeats
// the last row, but starts and ends the rows after it.
template <int Cols, typename Start, typename End>
AR_INLINE void multiply(const char* matrix, int64_t outputs, int64_t output_step, int64_t inputs,
                        int64_t input_step, const F32* vectors, Start start, End end) {
  const auto tile = [&](auto height, int64_t first) AR_INLINE_LAMBDA {
    constexpr int kRows = height.value;
    const char* rows[kRows];
    F32 sums[kRows][Cols];
    AR_UNROLL for (int r = 0; r < kRows; ++r) {
      rows[r] = matrix + min(first + r, outputs - 1) * output_step;
      asm("" : "+r"(rows[r]));
      AR_UNROLL for (int c = 0; c < Cols; ++c) sums[r][c] = start(first + r, c);
    }
    const F32 *next = vectors, *last = vectors + inputs * Cols;
    intptr_t at = 0;
    do FloatProduct::add<1>(sums, rows, at, (const char*)next), at += input_step;
    while ((next += Cols) != last);
    AR_UNROLL for (int r = 0; r < kRows; ++r) {
      AR_UNROLL for (int c = 0; c < Cols; ++c) end(first + r, c, sums[r][c]);
    }
  };
  constexpr int kTall = FloatProduct::rows(Cols), kShort = 4;
  int64_t done = 0;
  for (; outputs - done >= kTall && outputs - done != 2 * kShort; done += kTall) {
    tile(Constant<kTall>{}, done);
  }
  for (; done < outputs; done += kShort) tile(Constant<kShort>{}, done);
}

// Scratch holds rows of Cols vectors: the queries' depth, the results' width and a chunk's keys,
// the last two with 3 to spare. The keys' rows first stage the queries.
template <int Cols = kTileVectors>
AR_NOINLINE void attend_together(const Head& head, F32* scratch) {
  if constexpr (Cols > 1) {
    if (head.tokens <= (Cols - 1) * kLanes) return attend_together<Cols - 1>(head, scratch);
  }
  const AttentionParams& p = head.p;
  const int64_t depth = p.depth, width = p.width;
  F32 *queries = scratch, *results = queries + depth * Cols, *scores = results + (width + 3) * Cols;
  constexpr Steps kAlongTokens = {Cols * kVectorBytes, 4};
  for (int t = 0; t < head.tokens; ++t) head.stage_query(t, (float*)scores + t * depth);
  clear((float*)scratch, (scores - scratch) * kLanes);
  copy_plane((char*)queries, kAlongTokens, (const char*)scores, {4, 4 * depth}, depth, head.tokens,
             4);

  // The peak starts finite, so that a token that has seen only -inf has weights of 0 and not NaN.
  F32 peaks[Cols], totals[Cols] = {};
  for (F32& peak : peaks) peak = splat<F32>(-__FLT_MAX__);
  head.each_run(p.chunk_keys, [&](int64_t first, int64_t count) AR_INLINE_LAMBDA {
    multiply<Cols>(
        head.key + first * p.key.row, count, p.key.row, depth, p.key.column, queries,
        [](int64_t, int) { return F32{}; },
        [=](int64_t key, int c, F32 sum) { store(scores + key * Cols + c, sum); });
    const float cap = p.cap;
    for (int64_t i = 0; cap && i < count * Cols; ++i) scores[i] = capped(scores[i], cap);
    F32 highs[Cols], shrinks[Cols];
    AR_UNROLL for (int c = 0; c < Cols; ++c) highs[c] = peaks[c];
    const char* mask = head.mask;
    for (int64_t key = 0, step = p.mask.column; key < count; ++key) {
      AR_UNROLL for (int c = 0; c < Cols; ++c) {
        F32& score = scores[key * Cols + c];
        if (mask) score = masked(score, load<F32>(mask + (first + key) * step + c * kVectorBytes));
        highs[c] = max(highs[c], score);
      }
    }
    AR_UNROLL for (int c = 0; c < Cols; ++c) {
      shrinks[c] = decay(peaks[c] - highs[c]), peaks[c] = highs[c], totals[c] *= shrinks[c];
    }
    for (int64_t key = 0; key < count; ++key) {
      // The exponentials leave the memory idle, so fetch what the next two products read.
      if (p.value.column == 4) head.fetch(head.value, p.value, width, first + key, 1);
      if (p.key.column == 4 && first + count + key < p.keys)
        head.fetch(head.key, p.key, depth, first + count + key, 1);
      AR_UNROLL for (int c = 0; c < Cols; ++c) {
        totals[c] += scores[key * Cols + c] = decay(scores[key * Cols + c] - highs[c]);
      }
    }
    multiply<Cols>(
        head.value + first * p.value.row, width, p.value.column, count, p.value.row, scores,
        [&](int64_t row, int c) { return results[row * Cols + c] * shrinks[c]; },
        [=](int64_t row, int c, F32 sum) { store(results + row * Cols + c, sum); });
  });
  for (F32& total : totals) total = 1 / total;
  for (int64_t row = 0; row < width; ++row) {
    AR_UNROLL for (int c = 0; c < Cols; ++c) results[row * Cols + c] *= totals[c];
  }
  copy_plane(head.output, {p.output.row, 4}, (const char*)results, {4, kAlongTokens.row},
             head.tokens, width, 4);
}

inline void attention(const AttentionParams& p, Frame& frame, Window window) {
  const int tiles = (p.tokens + p.tile_tokens - 1) / p.tile_tokens;
  for (int row = window.row_begin; row < window.row_end; ++row) {
    const int token = row % tiles * p.tile_tokens, head = row / tiles, group = head / p.heads;
    const auto of = [&](const Heads& x, int first) {
      if (!x.start.slot) return (char*)nullptr;
      return at(frame, x.start) + group / p.groups * x.batch + group % p.groups * x.group +
             head % p.heads * x.head + first * x.row;
    };
    const Head own = {p,
                      of(p.query, token),
                      of(p.key, 0),
                      of(p.value, 0),
                      of(p.mask, token),
                      of(p.visible, token),
                      of(p.cos, token),
                      of(p.sin, token),
                      of(p.output, token),
                      int(min(p.tile_tokens, p.tokens - token)),
                      row == window.row_begin || (head % p.heads == 0 && !token)};
    p.tile_tokens == 1 ? attend_alone(own, (float*)frame.scratch)
                       : attend_together(own, (F32*)frame.scratch);
  }
}

}  // namespace
}  // namespace armrun
