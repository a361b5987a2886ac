// The bilinear mean of four bytes, with weights of BITS fraction bits. Halves round up.
INLINE int bilinear(int4 corners, int across, int down) {
  const int2 rows = (corners.even << BITS) + (corners.odd - corners.even) * across;
  return ((rows.x << BITS) + (rows.y - rows.x) * down + (1 << (2 * BITS - 1))) >> (2 * BITS);
}
