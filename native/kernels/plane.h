// Moves a plane of items between any two layouts. Nothing outside the items is touched.
#pragma once

#include "vector.h"

namespace armrun {
namespace {

// Bytes from one row, and from one column, to the next.
struct Steps {
  int64_t row, column;
};

// Moves from Size to 2 * Size bytes as two pieces, which may overlap.
template <int Size>
AR_INLINE void move_ends(char* to, const char* from, int64_t bytes) {
  using Piece = Vector<uint8_t, Size>;
  const Piece head = load<Piece>(from), tail = load<Piece>(from + bytes - Size);
  store(to, head);
  store(to + bytes - Size, tail);
}

// Calls `loop` with the quickest function that moves this many bytes.
template <typename Loop>
AR_INLINE void with_mover(int64_t bytes, Loop loop) {
  using To = char*;
  using From = const char*;
  if (bytes == 1) return loop([](To to, From from) { *to = *from; });
  if (bytes == 4) return loop([](To to, From from) { store(to, load<uint32_t>(from)); });
  if (bytes < 4) return loop([=](To to, From from) { move_ends<2>(to, from, bytes); });
  if (bytes <= 8) return loop([=](To to, From from) { move_ends<4>(to, from, bytes); });
  if (bytes <= 16) return loop([=](To to, From from) { move_ends<8>(to, from, bytes); });
  if (bytes <= 32) return loop([=](To to, From from) { move_ends<16>(to, from, bytes); });
  if (bytes > 16 * kVectorBytes) {
    return loop([=](To to, From from) { __builtin_memmove(to, from, bytes); });
  }
  loop([=](To to, From from) {
    constexpr int kPiece = kVectorBytes < 32 ? 16 : 32;
    for (int64_t i = 0; i < bytes - 32; i += 32) move_ends<kPiece>(to + i, from + i, 32);
    move_ends<kPiece>(to + bytes - 32, from + bytes - 32, 32);
  });
}

// Each dense row of `to` repeats one item of `from`.
template <typename T, int Size = kVectorBytes>
void fill_rows(char* to, int64_t to_row, const char* from, int64_t from_row, int64_t rows,
               int64_t bytes) {
  if constexpr (Size > sizeof(T)) {
    if (bytes < Size) return fill_rows<T, Size / 2>(to, to_row, from, from_row, rows, bytes);
  }
  for (int64_t row = 0; row < rows; ++row) {
    const auto value = splat<Vector<T, Size / sizeof(T)>>(load<T>(from + row * from_row));
    char* line = to + row * to_row;
    if constexpr (Size == kVectorBytes) {
      for (int64_t i = Size; i < bytes - Size; i += Size) store(line + i, value);
    }
    store(line, value);
    store(line + bytes - Size, value);
  }
}

constexpr int zip_low(int lane, int count) { return lane / 2 + lane % 2 * count; }
constexpr int zip_high(int lane, int count) { return zip_low(lane, count) + count / 2; }

// A round of zips rotates the bits of (line, lane) by one, so log2(Size) rounds swap the two.
template <typename T, int Size>
AR_INLINE void transpose_square(char* to, int64_t to_row, const char* from, int64_t from_column) {
  using V = Vector<T, Size>;
  V lines[Size];
  AR_UNROLL for (int i = 0; i < Size; ++i) lines[i] = load<V>(from + i * from_column);
  AR_UNROLL for (int round = 0; round < __builtin_ctz(Size); ++round) {
    V zipped[Size];
    AR_UNROLL for (int i = 0; i < Size / 2; ++i) {
      zipped[2 * i] = shuffle<zip_low>(lines[i], lines[i + Size / 2]);
      zipped[2 * i + 1] = shuffle<zip_high>(lines[i], lines[i + Size / 2]);
    }
    AR_UNROLL for (int i = 0; i < Size; ++i) lines[i] = zipped[i];
  }
  AR_UNROLL for (int i = 0; i < Size; ++i) store(to + i * to_row, lines[i]);
}

// Takes byte j of each 16 to (3 * j + Channel) % 16, since 3 * 11 % 16 is 1.
template <int Channel>
constexpr int thirds(int lane, int) {
  return (lane & -16) + ((lane - Channel) * 11 & 15);
}

constexpr int turns(int lane, int) { return lane % 16 % 3; }

// Between Count planes and pixels of Count channels. Compilers know the shuffles for these loops,
// but for RGB in wide vectors gcc's cross the 16-byte lanes, and take twice as long.
template <typename T, int Count>
AR_NOINLINE void interleave(T* __restrict to, const T* const* planes, int64_t pixels) {
  const T* from[] = {planes[0], planes[1], planes[2], planes[3]};
  int64_t i = 0;
  for (; sizeof(T) * Count == 3 && kLanes > 4 && i + kVectorBytes <= pixels; i += kVectorBytes) {
    U8 r = load<U8>(from[0] + i), g = load<U8>(from[1] + i), b = load<U8>(from[2] + i);
    r = shuffle<thirds<0>>(r, r), g = shuffle<thirds<1>>(g, g), b = shuffle<thirds<2>>(b, b);
    const U8 turn = shuffle<turns>(U8{0, 1, 2}, U8{});
    const auto pick = [=](U8 x, U8 y, U8 z) { return turn == 0 ? x : turn == 1 ? y : z; };
    const U8 mixed[] = {pick(r, g, b), pick(g, b, r), pick(b, r, g)};
    AR_UNROLL for (int k = 0; k < 3 * kVectorBytes / 16; ++k) {
      store(to + 3 * i + 16 * k, ((const Vector<char, 16>*)&mixed[k % 3])[k / 3]);
    }
  }
  AR_INDEPENDENT for (; i < pixels; ++i) {
    AR_UNROLL for (int c = 0; c < Count; ++c) to[i * Count + c] = from[c][i];
  }
}

template <typename T>
constexpr decltype(&interleave<T, 1>) kInterleave[] = {interleave<T, 1>, interleave<T, 2>,
                                                       interleave<T, 3>, interleave<T, 4>};

template <typename T, int Count>
AR_NOINLINE void deinterleave(T* __restrict to, const T* __restrict from, int64_t plane,
                              int64_t pixels) {
  AR_INDEPENDENT for (int64_t i = 0; i < pixels; ++i) {
    AR_UNROLL for (int c = 0; c < Count; ++c) to[c * plane + i] = from[i * Count + c];
  }
}

// The rows of `to` are dense, and so are the columns of `from`. False if the plane is too thin.
template <typename T, int Size = sizeof(T) == 1 ? 16 : kLanes>
bool transpose(char* to, int64_t to_row, const char* from, int64_t from_column, int64_t rows,
               int64_t columns) {
  constexpr int64_t kItem = sizeof(T);
  if (rows >= Size && columns >= Size) {
    for (int64_t r = 0; r < rows; r += Size) {
      for (int64_t c = 0; c < columns; c += Size) {
        const int64_t row = min(r, rows - Size), column = min(c, columns - Size);
        transpose_square<T, Size>(to + row * to_row + column * kItem, to_row,
                                  from + column * from_column + row * kItem, from_column);
      }
    }
    return true;
  }
  if constexpr (Size > 4 && Size * kItem > 8) {
    return transpose<T, Size / 2>(to, to_row, from, from_column, rows, columns);
  } else {
    if (columns <= 4 && to_row == columns * kItem) {
      const T* planes[4] = {};
      for (int c = 0; c < columns; ++c) planes[c] = (const T*)(from + c * from_column);
      kInterleave<T>[columns - 1]((T*)to, planes, rows);
    } else if (rows <= 4 && from_column == rows * kItem) {
      const auto part = rows == 2   ? deinterleave<T, 2>
                        : rows == 3 ? deinterleave<T, 3>
                                    : deinterleave<T, 4>;
      part((T*)to, (const T*)from, to_row / kItem, columns);
    } else {
      return false;
    }
    return true;
  }
}

AR_NOINLINE inline void copy_plane(char* to, Steps out, const char* from, Steps in, int64_t rows,
                                   int64_t columns, int64_t item) {
  if (columns == 1 || (out.column == item && in.column == item)) {
    return with_mover(columns * item, [=](auto move) {
      for (int64_t r = 0; r < rows; ++r) move(to + r * out.row, from + r * in.row);
    });
  }
  if (out.column == item && in.column == 0) {
    if (item == 1) return fill_rows<uint8_t>(to, out.row, from, in.row, rows, columns);
    if (item == 2) return fill_rows<uint16_t>(to, out.row, from, in.row, rows, columns * 2);
    if (item == 4) return fill_rows<uint32_t>(to, out.row, from, in.row, rows, columns * 4);
  }
  if (out.column == item && in.row == item && rows > 1) {
    if (item == 1 && transpose<uint8_t>(to, out.row, from, in.column, rows, columns)) return;
    const bool is_word =
        item == 4 && (uintptr_t(to) | uintptr_t(from) | out.row | in.column) % 4 == 0;
    if (is_word && transpose<uint32_t>(to, out.row, from, in.column, rows, columns)) return;
  }
  if (columns < min<int64_t>(rows, 8)) {
    // The longer loop goes inside.
    const int64_t turns = columns;
    columns = rows, rows = turns;
    out = {out.column, out.row}, in = {in.column, in.row};
  }
  with_mover(item, [=](auto move) {
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t c = 0; c < columns; ++c) {
        move(to + r * out.row + c * out.column, from + r * in.row + c * in.column);
      }
    }
  });
}

}  // namespace
}  // namespace armrun
