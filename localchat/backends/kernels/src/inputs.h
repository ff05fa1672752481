// A matmul's input, rounded to bytes.
#pragma once

#include "formats.h"

// Tokens that are multiplied together, as many as the registers hold sums for.
enum { TILE = VNNI ? 6 : 4 };

// An integer of under 23 bits that is added to BIAS_BITS can be read as the float BIAS plus itself, with no conversion.
#define BIAS 12582912.0f
#define BIAS_BITS 0x4b400000

// One slice of one token.
typedef struct {
  int32_t quads[QUADS];
  float scale, unbias;  // -BIAS * scale, exactly
  int32_t start[2];     // where a sum starts: BIAS_BITS, less the codes' zero times the inputs. Q6_K has two sums
} Input;

// For a format with minima, which has only one sum, the second place holds the sum of the inputs as a float.
INLINE float input_sum(const Input *input) { return __builtin_bit_cast(float, input->start[1]); }

// Without VNNI, two products of bytes are summed in 16 bits. INT8's inputs have no outliers, and can spare a bit.
INLINE int input_peak(Format format) { return !VNNI && format == INT8 ? 63 : 127; }

// Rounds one token, whose slices go to out[0], out[stride] and so on.
void round_input(const Matrix *matrix, const void *x, Dtype dtype, Input *out, int stride);
