// The library's interface. library.py declares the same structures for ctypes.
// It is compiled once for each instruction set, and is called from one thread at a time.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

typedef enum { FLOAT32, FLOAT16, BFLOAT16 } Dtype;

// GGUF's types, then the two of the torch backend. formats.h has their layouts.
typedef enum { Q8_0, Q4_0, Q4_K, Q5_K, Q6_K, INT8, INT4 } Format;

typedef struct {
  uint8_t *data;
  const float *row_scales;  // for INT8
  Format format;
  int rows, columns;
} Matrix;

// One head's values lie together. The strides are in bytes.
typedef struct {
  char *data;
  int64_t token_stride, head_stride;
} Heads;

enum { NOT_CAUSAL = -1 };  // as a window: each query sees every key, as in an image encoder

// One sequence's attention. Several query heads may share a KV head.
typedef struct {
  Heads queries, keys, values, out;
  Dtype dtype, cache_dtype;  // of the queries and the output; of the keys and values
  int tokens, length;        // the numbers of queries and of keys
  int heads, kv_heads, head_size;
  float scale;
  // Without a mask, the queries are the last tokens, and each sees `window` keys up to its own, or all if that is 0.
  int window;
  const uint16_t *mask;  // (tokens, length) in float16, added to the scores
  const int32_t *cells;  // the row of the cache that holds each key, negative for padding; NULL if they are in order
} Attention;

// Whether this build runs on this CPU. Nothing else may be called if it does not.
EXPORT bool lc_supported(void);
EXPORT void lc_set_threads(int count);

// Those that return a bool return false when memory runs out.

// Rearranges the weights in place for lc_matmul, or back.
EXPORT bool lc_pack(const Matrix *matrix, bool unpack);
// Copies one row of a packed matrix, as it was before packing.
EXPORT void lc_read_row(const Matrix *matrix, int row, uint8_t *out);
// out (tokens, rows) = x (tokens, columns) times the transpose of a packed matrix.
// A token's result does not depend on the other tokens, or on the threads.
EXPORT bool lc_matmul(const Matrix *matrix, const void *x, void *out, int tokens, Dtype dtype);
// The head size must be 64, 128, 192 or 256. A token's result is as independent as lc_matmul's.
EXPORT bool lc_attention(const Attention *attention);
