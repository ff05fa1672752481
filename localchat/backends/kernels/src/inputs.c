#include "inputs.h"

enum { PARTS = SLICE / LANES, MAX_ROTATED = 128 };

typedef VECTOR(SLICE, int8_t) Bytes;
typedef VECTOR(LANES, int8_t) PartBytes;

// The Hadamard transform that the torch backend's weights were multiplied by, of `count` vectors.
INLINE void rotate(Floats *x, int count) {
  UNROLLED(step, __builtin_ctz(LANES)) {
    Floats signs;
    UNROLLED(lane, LANES) signs[lane] = lane >> step & 1 ? -1 : 1;
    UNROLLED(i, count) x[i] = fma_(x[i], signs, swap_lanes(x[i], 1 << step));
  }
  UNROLLED(step, __builtin_ctz(count))
    UNROLLED(i, count) {
      int other = i ^ 1 << step;
      if (i > other) continue;
      Floats sum = x[i] + x[other];
      x[other] = x[i] - x[other];
      x[i] = sum;
    }
  UNROLLED(i, count) x[i] *= 1 / __builtin_sqrtf(count * LANES);
}

INLINE void round_slice(Format format, const Floats *x, Input *out) {
  Ints magnitudes = 0;  // compared as integers, a NaN is the largest, and so reaches the output
  UNROLLED(i, PARTS) magnitudes = __builtin_elementwise_max(magnitudes, (Ints)x[i] & INT32_MAX);
  float most = __builtin_bit_cast(float, __builtin_reduce_max(magnitudes));
  float inverse = most > 1e-30f ? input_peak(format) / most : 0;
  Bytes bytes;
  Ints halves[2] = {0};
  UNROLLED(i, PARTS) {
    Ints part = rounded(x[i] * inverse);
    ((PartBytes *)&bytes)[i] = convert(part, PartBytes);
    halves[2 * i / PARTS] += part;
  }
  *(Bytes *)out->quads = bytes;
  if (format == INT4) {  // into the order of its codes: a word's low halves are odd columns
    Bytes dealt;
    UNROLLED(i, SLICE) dealt[i] = bytes[i % 16 * 2 + (i < 16)];
    *(Bytes *)out->quads = dealt;
  }
  // Two bits fewer leave room for BIAS's.
  out->scale = __builtin_bit_cast(float, __builtin_bit_cast(uint32_t, most * (1.0f / input_peak(format))) & ~3u);
  out->unbias = -BIAS * out->scale;
  if (format == Q6_K) {
    UNROLLED(i, 2) out->start[i] = BIAS_BITS - layout(format).zero * __builtin_reduce_add(halves[i]);
  } else {
    int sum = __builtin_reduce_add(halves[0] + halves[1]);
    out->start[0] = BIAS_BITS - layout(format).zero * sum;
    out->start[1] = __builtin_bit_cast(int32_t, sum * out->scale);
  }
}

INLINE void round_runs(int run, bool rotated, const Matrix *matrix, const void *x, Dtype dtype, Input *out,
                       int stride) {
  Format format = matrix->format;
  for (int at = 0; at < matrix->columns; at += run) {
    Floats values[MAX_ROTATED / LANES];
    UNROLLED(i, run / LANES) values[i] = load(dtype, x, at + i * LANES);
    if (rotated) rotate(values, run / LANES);
    for (int slice = 0; slice < run / SLICE; slice++, out += stride) round_slice(format, values + slice * PARTS, out);
  }
}

void round_input(const Matrix *matrix, const void *x, Dtype dtype, Input *out, int stride) {
  if (matrix->format != INT8 && matrix->format != INT4)
    round_runs(SLICE, false, matrix, x, dtype, out, stride);
  else if (matrix->columns % 128 == 0)
    round_runs(128, true, matrix, x, dtype, out, stride);
  else if (matrix->columns % 64 == 0)
    round_runs(64, true, matrix, x, dtype, out, stride);
  else
    round_runs(32, true, matrix, x, dtype, out, stride);
}
