// float32 3x3 convolution by Winograd's F(4x4, 3x3), at the points 0, 1, -1, 2, -2 and infinity.
//
// A tile of 4x4 outputs reads 6x6 inputs. After a transform of each, its 36 positions are
// independent matrix products, a quarter of the direct method's multiplications.
#pragma once

#include "conv.h"

namespace armrun {
namespace {

AR_INLINE F32 add_times(F32 sum, float factor, F32 x) { return fma(splat<F32>(factor), x, sum); }

AR_INLINE void transform_inputs(const F32 (&d)[6], F32 (&v)[6]) {
  const F32 even = add_times(d[4], -4, d[2]), odd = add_times(d[3], -4, d[1]);
  const F32 far_even = d[4] - d[2], far_odd = d[3] - d[1];
  v[0] = add_times(far_even, 4, d[0] - d[2]);
  v[1] = even + odd;
  v[2] = even - odd;
  v[3] = add_times(far_even, 2, far_odd);
  v[4] = add_times(far_even, -2, far_odd);
  v[5] = add_times(d[5] - d[3], -4, far_odd);
}

AR_INLINE void transform_products(const F32 (&m)[6], F32 (&y)[4]) {
  const F32 even = m[1] + m[2], odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
  y[0] = m[0] + even + far_even;
  y[1] = add_times(odd, 2, far_odd);
  y[2] = add_times(even, 4, far_even);
  y[3] = add_times(odd + m[5], 8, far_odd);
}

struct Corner {
  int image, y, x;
};

// Writes one tile's channels to each of the 36 positions, which are `apart` bytes apart.
AR_NOINLINE void winograd_input(const Winograd& p, const char* input, Corner corner, char* to,
                                intptr_t apart) {
  const Sliding& in = p.image;
  const char* pixels[6][6];
  input += corner.image * in.image_step;
  for (int i = 0; i < 6; ++i) {
    const intptr_t y = corner.y - in.top + i;
    AR_UNROLL for (int j = 0; j < 6; ++j) {
      const intptr_t x = corner.x - in.left + j;
      const bool inside =
          (uintptr_t(y) < uintptr_t(in.height)) & (uintptr_t(x) < uintptr_t(in.width));
      pixels[i][j] = inside ? input + y * in.row_step + x * in.pixel_step : (const char*)p.zeros;
    }
  }
  for (intptr_t at = 0, end = 4 * in.channels; at < end; at += kVectorBytes) {
    F32 columns[6][6], d[6], v[6];
    AR_UNROLL for (int j = 0; j < 6; ++j) {
      AR_UNROLL for (int i = 0; i < 6; ++i) d[i] = load<F32>(pixels[i][j] + at);
      transform_inputs(d, columns[j]);
    }
    char* position = to + at;
    AR_UNROLL for (int i = 0; i < 6; ++i) {
      AR_UNROLL for (int j = 0; j < 6; ++j) d[j] = columns[j][i];
      transform_inputs(d, v);
      AR_UNROLL for (int j = 0; j < 6; ++j, position += apart) store(position, v[j]);
    }
  }
}

AR_NOINLINE void winograd_output(const Winograd& p, const Frame& frame, Corner corner,
                                 const char* from, intptr_t apart, int channel, int count) {
  const int height = p.image.output_height, width = p.image.output_width;
  const int64_t first = (int64_t{corner.image} * height + corner.y) * width + corner.x;
  const Target target = target_at(p.out, frame, first, corner.image);
  const int rows = min(height - corner.y, 4), columns = min(width - corner.x, 4);
  const Place all = {0, channel, count};
  for (; count > 0; count -= kLanes, channel += kLanes, from += kVectorBytes) {
    const F32 bias = load<F32>(static_cast<const float*>(p.out.bias) + channel);
    const char* position = from;
    F32 partial[6][4], m[6], y[4], tiles[4][4][1];
    AR_UNROLL for (int i = 0; i < 6; ++i) {
      AR_UNROLL for (int j = 0; j < 6; ++j, position += apart) m[j] = load<F32>(position);
      if (i == 1) m[1] += bias;  // this position counts once in every output
      transform_products(m, partial[i]);
    }
    AR_UNROLL for (int j = 0; j < 4; ++j) {
      AR_UNROLL for (int i = 0; i < 6; ++i) m[i] = partial[i][j];
      transform_products(m, y);
      AR_UNROLL for (int i = 0; i < 4; ++i) tiles[i][j][0] = y[i];
    }
    for (int i = 0; i < rows; ++i) {
      const Place place = {i * width, channel, min(count, kLanes)};
      if (columns == 4) {
        F32 row[4][1] = {{tiles[i][0][0]}, {tiles[i][1][0]}, {tiles[i][2][0]}, {tiles[i][3][0]}};
        finish(row, target, place);
        continue;
      }
      for (int j = 0; j < columns; ++j) {
        F32 one[1][1] = {{tiles[i][j][0]}};
        finish(one, target, {place.pixel + j, channel, place.count});
      }
    }
  }
  for (int i = 0; i < rows && p.out.revisits; ++i) {
    revisit_floats<4>(target, {i * width, all.channel, all.count}, columns);
  }
}

void winograd(const Winograd& p, Frame& frame, Window window) {
  const Conv& product = p.product;
  const int across = (p.image.output_width + 3) / 4, down = (p.image.output_height + 3) / 4;
  const int block_channels = product.block_vectors * kLanes;
  const intptr_t input_bytes = 4 * p.image.channels, output_bytes = 4 * block_channels;
  // A cache line more keeps the 36 positions out of one cache set.
  const intptr_t inputs_apart = product.chunk * input_bytes + 64;
  const intptr_t outputs_apart = product.chunk * output_bytes + 64;
  char *inputs = frame.scratch, *outputs = inputs + 36 * inputs_apart;
  const auto corner = [&](int tile) -> Corner {
    return {tile / across / down, tile / across % down * 4, tile % across * 4};
  };
  for (int tile = window.row_begin * across, end = window.row_end * across; tile < end;) {
    const int chunks = (end - tile + product.chunk - 1) / product.chunk;
    const int tiles = (end - tile + chunks - 1) / chunks;
    for (int i = 0; i < tiles; ++i) {
      winograd_input(p, at(frame, p.image.input), corner(tile + i), inputs + i * input_bytes,
                     inputs_apart);
    }
    for (int block = window.block_begin; block < window.block_end; ++block) {
      const int channel = block * block_channels;
      const int count = min(block_channels, product.outputs - channel);
      const int padded = (count + kLanes - 1) / kLanes * kLanes;
      const char* weights = at(frame, product.weights) + block * product.block_bytes;
      Target target = {product.out, outputs, nullptr, output_bytes, 0, nullptr, nullptr, {}};
      for (int position = 0; position < 36; ++position, target.output += outputs_apart) {
        conv_block<F32Format>({product, target, inputs + position * inputs_apart, nullptr,
                               weights + position * input_bytes * padded, 0, padded},
                              tiles);
      }
      for (int i = 0; i < tiles; ++i) {
        winograd_output(p, frame, corner(tile + i), outputs + i * output_bytes, outputs_apart,
                        channel, count);
      }
    }
    tile += tiles;
  }
}

}  // namespace
}  // namespace armrun
