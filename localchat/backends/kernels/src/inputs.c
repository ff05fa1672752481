#include "inputs.h"

enum { PARTS = SLICE / LANES, MAX_ROTATED = 128, MAX_RUN = 256 };

typedef VECTOR(SLICE, int8_t) Bytes;
typedef VECTOR(LANES, int8_t) PartBytes;

INLINE bool is_rotated(Format format) { return format == INT8 || format == INT4; }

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

INLINE float largest_magnitude(const Floats *x, int count) {
  Ints magnitudes = 0;  // compared as integers, a NaN is the largest, and so reaches the output
  UNROLLED(i, count) magnitudes = __builtin_elementwise_max(magnitudes, (Ints)x[i] & INT32_MAX);
  return __builtin_bit_cast(float, __builtin_reduce_max(magnitudes));
}

INLINE void round_slice(Format format, const Floats *x, float most, Input *out) {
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

// A scale serves as many columns as one of the weights' blocks has. So it does in ggml, whose results ours then follow.
INLINE void round_runs(Format format, int run, int columns, const void *x, Dtype dtype, Input *out, int stride) {
  const int block = layout(format).columns;
  for (int at = 0; at < columns; at += run) {
    Floats values[MAX_RUN / LANES];
    UNROLLED(i, run / LANES) values[i] = load(dtype, x, at + i * LANES);
    if (is_rotated(format)) rotate(values, run / LANES);
    UNROLLED(first, run / block) {
      const Floats *own = values + first * block / LANES;
      float most = largest_magnitude(own, block / LANES);
      for (int slice = 0; slice < block / SLICE; slice++, out += stride)
        round_slice(format, own + slice * PARTS, most, out);
    }
  }
}

void round_input(const Matrix *matrix, const void *x, Dtype dtype, Input *out, int stride) {
  const int columns = matrix->columns, rotated = MIN(columns & -columns, MAX_ROTATED);
  UNROLLED(format, INT4 + 1)
    if (matrix->format == (Format)format) {
      if (!is_rotated(format)) round_runs(format, layout(format).columns, columns, x, dtype, out, stride);
      UNROLLED(i, 3)
        if (is_rotated(format) && rotated == SLICE << i) round_runs(format, SLICE << i, columns, x, dtype, out, stride);
    }
}
