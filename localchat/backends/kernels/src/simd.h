// Vectors as wide as the instruction set has, and the few operations that differ between the sets.
#pragma once

#include <immintrin.h>
#include <string.h>

#include "kernels.h"

// Routines take formats and sizes as arguments, and are specialised by being inlined where those are constants.
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED(i, count) _Pragma("clang loop unroll(full)") for (int i = 0; i < (count); i++)
#define VECTOR(lanes, type) type __attribute__((ext_vector_type(lanes), aligned(1), may_alias))

#ifdef __AVX512F__
#define LANES 16
#define SIMD(name) _mm512_##name
typedef __m512i Native;
#else
#define LANES 8
#define SIMD(name) _mm256_##name
typedef __m256i Native;
#endif
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
#define VNNI true
#else
#define VNNI false
#endif

typedef VECTOR(LANES, float) Floats;
typedef VECTOR(LANES, int32_t) Ints;
typedef VECTOR(LANES, uint32_t) Words;
typedef VECTOR(LANES, uint16_t) Shorts;
typedef VECTOR(LANES, _Float16) Halves;

#define convert __builtin_convertvector

INLINE Floats fma_(Floats a, Floats b, Floats c) { return __builtin_elementwise_fma(a, b, c); }
INLINE int dtype_size(Dtype dtype) { return dtype == FLOAT32 ? 4 : 2; }
INLINE void prefetch(const void *address) { __builtin_prefetch(address, 0, 2); }

INLINE Floats load(Dtype dtype, const void *data, int64_t at) {
  const uint16_t *narrow = (const uint16_t *)data + at;
  if (dtype == FLOAT16) return convert(*(const Halves *)narrow, Floats);
  if (dtype == BFLOAT16) return (Floats)(convert(*(const Shorts *)narrow, Words) << 16);
  return *(const Floats *)((const float *)data + at);
}

INLINE void store(Dtype dtype, void *data, int64_t at, Floats values) {
  uint16_t *narrow = (uint16_t *)data + at;
  Words bits = (Words)values;
  if (dtype == FLOAT16) *(Halves *)narrow = convert(values, Halves);
  if (dtype == BFLOAT16)  // to the nearest, and a NaN stays one
    *(Shorts *)narrow = convert((values == values ? bits + 0x7fff + (bits >> 16 & 1) : bits) >> 16, Shorts);
  if (dtype == FLOAT32) *(Floats *)((float *)data + at) = values;
}

// Each lane gets the value of the lane whose index differs in `bit`.
INLINE Floats swap_lanes(Floats values, int bit) {
  Floats swapped;
  UNROLLED(lane, LANES) swapped[lane] = values[lane ^ bit];
  return swapped;
}

INLINE Floats larger(Floats a, Floats b) { return SIMD(max_ps)(a, b); }
INLINE Ints rounded(Floats values) { return (Ints)SIMD(cvtps_epi32)(values); }

#define FOUR(index, at) index(at), index(at + 1), index(at + 2), index(at + 3)
#if LANES == 16
#define SHUFFLE(a, b, index) \
  __builtin_shufflevector(a, b, FOUR(index, 0), FOUR(index, 4), FOUR(index, 8), FOUR(index, 12))
#else
#define SHUFFLE(a, b, index) __builtin_shufflevector(a, b, FOUR(index, 0), FOUR(index, 4))
#endif
// Which of two vectors' lanes goes to a lane. ZIP interleaves within each four lanes, and DEAL sorts the fours.
#define ZIP_LOW(lane) ((lane) / 4 * 4 + (lane) % 4 / 2 + (lane) % 2 * LANES)
#define ZIP_HIGH(lane) (ZIP_LOW(lane) + 2)
#define DEAL_EVEN(lane) ((lane) / 4 * 8 + (lane) % 4)
#define DEAL_ODD(lane) (DEAL_EVEN(lane) + 4)

INLINE void transpose(Floats square[LANES]) {
  Floats old[LANES];
  UNROLLED(round, 2) {
    UNROLLED(i, LANES) old[i] = square[i];
    UNROLLED(i, LANES) {
      Floats a = old[i / 4 * 4 + i % 4 / 2], b = old[i / 4 * 4 + i % 4 / 2 + 2];
      square[i] = i % 2 ? SHUFFLE(a, b, ZIP_HIGH) : SHUFFLE(a, b, ZIP_LOW);
    }
  }
  UNROLLED(round, LANES / 8) {
    UNROLLED(i, LANES) old[i] = square[i];
    UNROLLED(i, LANES) {
      Floats a = old[DEAL_EVEN(i) % LANES], b = old[DEAL_ODD(i) % LANES];
      square[i] = i < LANES / 2 ? SHUFFLE(a, b, DEAL_EVEN) : SHUFFLE(a, b, DEAL_ODD);
    }
  }
}

// For x <= 0, to within 3e-6. It is exactly 1 at 0, and 0 long before it would be denormal.
INLINE Floats power_of_two(Floats x) {
  const float terms[] = {0.01342669f, 0.05224247f, 0.24128021f, 0.69304484f, 1};
#if LANES == 16
  Floats part = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC), sum = *terms;
  UNROLLED(i, 4) sum = fma_(sum, part, terms[i + 1]);
  return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, (Floats)-60, _CMP_NLT_UQ), sum, x);
#else
  Floats whole = _mm256_floor_ps(x), sum = *terms;
  UNROLLED(i, 4) sum = fma_(sum, x - whole, terms[i + 1]);
  return x < -60 ? 0 : sum * (Floats)((rounded(whole) + 127) << 23);
#endif
}

// These two leave their result in every lane.
INLINE Floats largest(Floats values) {
  UNROLLED(i, __builtin_ctz(LANES)) values = larger(values, swap_lanes(values, 1 << i));
  return values;
}

INLINE Floats total(Floats values) {
  UNROLLED(i, __builtin_ctz(LANES)) values += swap_lanes(values, 1 << i);
  return values;
}
