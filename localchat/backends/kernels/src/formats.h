// How each format's weights are read once they are packed.
//
// A row is a series of blocks, each of 32-bit words and at most one 16-bit scale. Packing takes PANEL rows and
// transposes their blocks: word 0 of each row, then word 1 of each, and so on, and last the 16-bit scales. A vector
// then holds the same four bytes of LANES rows, so that one input is broadcast against them all and no sum is
// horizontal. Rows past the last whole panel are left as they are.
#pragma once

#include "simd.h"

enum {
  VECTORS = 2,
  PANEL = VECTORS * LANES,
  SLICE = 32,  // columns that are summed in integers. A block has one slice, or eight
  QUADS = SLICE / 4,
};

typedef struct {
  int columns, words;
  int words_at, scale_at;  // in bytes, before packing; -1 for no 16-bit scale
  int largest, zero;       // codes run from 0 to `largest`, and `zero` is taken from each
} Layout;

INLINE Layout layout(Format format) {
  switch (format) {
    case Q8_0:  // the scale, and 32 signed bytes. Without VNNI they stay signed
      return (Layout){32, 8, 2, 0, 255, VNNI ? 128 : 0};
    case Q4_0:  // the scale, and 16 bytes whose low halves are the first 16 columns
    case INT4:  // the same, but the scale is a bfloat16, and the high halves are the even columns
      return (Layout){32, 4, 2, 0, 15, 8};
    case Q4_K:  // a scale for the scales and one for the minima, 3 words of 6-bit scales and minima, 32 of codes
      return (Layout){256, 36, 0, -1, 15, 0};
    case Q5_K:  // the same, with 8 words of fifth bits before the codes
      return (Layout){256, 44, 0, -1, 31, 0};
    case Q6_K:  // 32 words of low four bits, 16 of high two, 4 of signed scales for 16 columns each, and their scale
      return (Layout){256, 52, 0, 208, 63, 32};
    case INT8:  // signed bytes alone
      return (Layout){32, 8, 0, -1, 255, 128};
  }
}

INLINE int block_bytes(Format format) { return 4 * layout(format).words + (layout(format).scale_at < 0 ? 0 : 2); }
INLINE int block_slices(Format format) { return layout(format).columns / SLICE; }
INLINE bool has_minima(Format format) { return format == Q4_K || format == Q5_K; }

INLINE size_t row_bytes(const Matrix *matrix) {
  return (size_t)(matrix->columns / layout(matrix->format).columns) * block_bytes(matrix->format);
}

// Below, `block` is a packed block, and `vector` says which LANES of its rows are meant.

INLINE Words word(const uint8_t *block, int index, int vector) {
  return ((const Words *)block)[index * VECTORS + vector];
}

INLINE Words nibbles(Words bytes, bool high) { return bytes >> (high ? 4 : 0) & 0x0f0f0f0f; }

// Moves the bits `from` and up of each byte to bit 4, and keeps those in `mask`.
INLINE Words to_bit_4(Words bytes, int from, uint32_t mask) {
  return __builtin_elementwise_fshl(bytes, bytes, (Words)(4 - from)) & mask;
}

// The codes of four neighbouring columns of a slice, a byte each.
INLINE Words codes(Format format, const uint8_t *block, unsigned slice, int quad, int vector) {
  switch (format) {
    case Q8_0:
    case INT8:
      return word(block, quad, vector);
    case Q4_0:
    case INT4:
      return nibbles(word(block, quad % 4, vector), quad / 4);
    case Q4_K:
      return nibbles(word(block, 4 + slice / 2 * 8 + quad, vector), slice % 2);
    case Q5_K:
      return nibbles(word(block, 12 + slice / 2 * 8 + quad, vector), slice % 2) |
             to_bit_4(word(block, 4 + quad, vector), slice, 0x10101010);
    case Q6_K:
      return nibbles(word(block, slice / 4 * 16 + slice % 2 * 8 + quad, vector), slice % 4 / 2) |
             to_bit_4(word(block, 32 + slice / 4 * 8 + quad, vector), slice % 4 * 2, 0x30303030);
  }
}

INLINE Floats lone_scale(Format format, const uint8_t *block, int vector) {
  return load(format == INT4 ? BFLOAT16 : FLOAT16, block + 4 * PANEL * layout(format).words, vector * LANES);
}

// A slice has two factors: its scale and its minimum, or for Q6_K the scale of each half, or only a scale.
INLINE Floats factor(Format format, const uint8_t *block, unsigned slice, int which, int vector) {
  if (has_minima(format)) {
    Words own = word(block, 1 + which, vector);
    Words six = slice < 4 ? own & 0x3f3f3f3f : nibbles(word(block, 3, vector), which) | to_bit_4(own, 6, 0x30303030);
    Floats outer = convert((Halves)convert(word(block, 0, vector) >> 16 * which, Shorts), Floats);
    return outer * convert((Ints)(six >> slice % 4 * 8 & 0xff), Floats);
  }
  if (format == Q6_K) {
    unsigned index = 2 * slice + which;
    Ints inner = (Ints)(word(block, 48 + index / 4, vector) << (24 - index % 4 * 8)) >> 24;
    return lone_scale(format, block, vector) * convert(inner, Floats);
  }
  return format == INT8 ? 1 : lone_scale(format, block, vector);
}

// Packs the first `rows` of a panel, which are at `plain`.
void pack_panel(const Matrix *matrix, const uint8_t *plain, int rows, uint8_t *panel);
