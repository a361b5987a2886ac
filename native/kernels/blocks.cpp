// Matrix products with block-quantized weights, built once for each instruction set.
//
// Integer sums last for one block, and then join float totals with the block's scales. A lone row
// unpacks 4-bit weights in registers as they stream by. Many rows share one unpacked copy of a
// panel, in scratch.
#include "dot_blocks.h"
#include "epilogue.h"
#include "transformer.h"

namespace armrun {
namespace {

constexpr int Cols = kTileVectors, kPanel = Cols * kLanes;
constexpr int kGroup = 16;  // inputs that are taken at once; a block has whole groups
constexpr int kGroupBytes = kGroup * kPanel;
constexpr int kMaxLoneRows = 2;

struct Panel {
  const BlockDenseParams& p;
  const Target& target;
  const char *input, *weights, *scales;
  intptr_t channel;
  const char* ahead;  // the weights to prefetch, at a line for each group of each tile
};

AR_INLINE F32 read_scales(const Half* from) { return load_wide(from); }
AR_INLINE F32 read_scales(const float* from) { return load<F32>(from); }

AR_INLINE void unpack_group(const char* from, char* to) {
  AR_UNROLL for (int i = 0; i < 2 * Cols; ++i) {
    I8 low, high;
    NibbleProduct::unpack(load<U8>(from + i * kVectorBytes), low, high);
    char* step = to + (i / Cols * 2 * Cols + i % Cols) * kVectorBytes;
    store(step, low), store(step + Cols * kVectorBytes, high);
  }
}

template <int Rows, int Width>
AR_INLINE void finish_totals(const F32 (*totals)[Cols], int column, float gain, const Panel& panel,
                             intptr_t row) {
  const Epilogue& e = panel.p.out;
  const intptr_t channel = panel.channel + column * kLanes;
  F32 tile[Rows][Width];
  AR_UNROLL for (int r = 0; r < Rows; ++r) {
    const float zero = panel.target.input_zeros[row + r],
                scale = panel.target.input_scales[row + r];
    AR_UNROLL for (int c = 0; c < Width; ++c) {
      const intptr_t at = channel + c * kLanes;
      const F32 centred = totals[r][column + c] * gain - zero * load<F32>(e.weight_sums + at);
      tile[r][c] = centred * (scale * load<F32>(e.scales + at)) + load<F32>(e.offsets + at);
    }
  }
  const int count = min<intptr_t>(panel.p.outputs - channel, Width * kLanes);
  finish(tile, panel.target, {row, channel, count});
  if (panel.target.params.revisits) revisit_floats<4>(panel.target, {row, channel, count}, Rows);
}

// One tile, of which `rows` are real. It unpacks 4-bit weights itself if they are Packed.
template <typename Product, int Bits, typename Scale, int Rows, bool Packed>
AR_NOINLINE void block_tile(Panel& panel, intptr_t row, int rows) {
  const BlockDenseParams& p = panel.p;
  const char* inputs[Rows];
  AR_UNROLL for (int r = 0; r < Rows; ++r) {
    inputs[r] = opaque(panel.input + (row + min(r, rows - 1)) * p.depth);
  }
  F32 held[Rows][Cols] = {};
  F32(*totals)[Cols] = Rows > 1 ? opaque(held) : held;  // the registers are for the integer sums
  const char *weights = panel.weights, *ahead = panel.ahead;
  const Scale* scales = (const Scale*)panel.scales;
  for (intptr_t at = 0, block_end = p.block_depth; at < p.depth;) {
    typename Product::Sum sums[Rows][Cols] = {};
    const intptr_t end = min<intptr_t>(at + Product::kMaxDepth, block_end);
    do {
      char unpacked[kGroupBytes];
      if (Packed) unpack_group(weights, unpacked);
      AR_UNROLL for (int step = 0; step < kGroup / 4; step += Product::kBurst) {
        const char* from = (Packed ? unpacked : weights) + step * Cols * kVectorBytes;
        Product::template add<Product::kBurst>(sums, inputs, at + 4 * step, from);
      }
      constexpr int kRead = Packed ? kGroupBytes / 2 : kGroupBytes;
      Rows == 1 ? stream_ahead<kRead>(weights) : prefetch(uintptr_t(ahead += 64));
      weights += kRead;
    } while ((at += kGroup) < end);
    AR_UNROLL for (int c = 0; c < Cols; ++c) {
      const F32 scale = read_scales(scales + c * kLanes);
      AR_UNROLL for (int r = 0; r < Rows; ++r) {
        store(&totals[r][c], fma(to_float(Product::widen(sums[r][c])), scale, totals[r][c]));
      }
    }
    if (at == block_end) block_end += p.block_depth, scales += kPanel;
    AR_UNROLL for (int i = 0; Rows == 1 && i < 2 * kPanel; i += 64)
        prefetch(uintptr_t(scales) + 1024 + i);
  }
  panel.ahead = ahead;
  constexpr float kLoss = Bits == 4 ? 1.f / Product::kGain : 1;
  if (rows == Rows && panel.channel + kPanel <= p.outputs) {
    return finish_totals<Rows, Cols>(totals, 0, kLoss, panel, row);
  }
  for (int r = 0; r < rows; ++r) {
    for (int c = 0; c < Cols && panel.channel + c * kLanes < p.outputs; ++c) {
      finish_totals<1, 1>(totals + r, c, kLoss, panel, row + r);
    }
  }
}

template <typename Product, int Bits, typename Scale>
void block_dense(const BlockDenseParams& p, Frame& frame, Window window) {
  constexpr int kRows = Product::rows(Cols);
  const Target target = target_at(p.out, frame, 0, 0);
  const intptr_t panel_bytes = p.depth * kPanel * Bits / 8;
  const intptr_t scale_bytes = p.depth / p.block_depth * kPanel * sizeof(Scale);
  const int rows = window.row_end - window.row_begin;
  for (intptr_t block = window.block_begin; block < window.block_end; ++block) {
    const char* weights = p.weights + block * panel_bytes;
    Panel panel = {p,
                   target,
                   at(frame, p.input),
                   weights,
                   p.scales + block * scale_bytes,
                   block * kPanel,
                   weights + panel_bytes};
    if (rows <= kMaxLoneRows) {
      for (int row = window.row_begin; row < window.row_end; ++row) {
        prefetch_epilogue(p.out, panel.channel, kPanel);
        block_tile<Product, Bits, Scale, 1, Bits == 4>(panel, row, 1);
      }
      continue;
    }
    for (intptr_t at = 0; Bits == 4 && at < panel_bytes; at += kGroupBytes / 2) {
      unpack_group(weights + at, frame.scratch + 2 * at), panel.weights = frame.scratch;
    }
    for (int row = window.row_begin; row < window.row_end; row += kRows) {
      if (panel.ahead >= weights + 2 * panel_bytes) panel.ahead = weights + panel_bytes;
      block_tile<Product, Bits, Scale, kRows, false>(panel, row, min(window.row_end - row, kRows));
    }
  }
}

template <typename Product, int Bits>
void with_any_scales(const BlockDenseParams& p, Frame& frame, Window window) {
  (p.scale_bytes == 2 ? block_dense<Product, Bits, Half>
                      : block_dense<Product, Bits, float>)(p, frame, window);
}

}  // namespace

extern const Entry AR_EXPORTED(blocks)[] = {
    {"block_dense_i4", erased<BlockDenseParams, with_any_scales<NibbleProduct, 4>>},
    {"block_dense_i8", erased<BlockDenseParams, with_any_scales<QuadProduct, 8>>},
    {nullptr, nullptr},
};

}  // namespace armrun
