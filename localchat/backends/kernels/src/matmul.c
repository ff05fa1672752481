// Quantized weights times inputs that are rounded to bytes. One tile routine serves every format and size of step.
#include "inputs.h"
#include "pool.h"

enum {
  PIECE_TILES = 96 / TILE,  // their inputs stay in the second cache while the weights pass by
  CHUNK = 16,               // slices of a panel that stay in the first cache while the tiles pass by
  LINE = 64,
  PREFETCH_AHEAD = 4096,  // bytes
};

// A slice of a panel whose codes and factors have been worked out once, for many tiles.
typedef struct {
  Words codes[QUADS][VECTORS];
  Floats factors[2][VECTORS];
} __attribute__((aligned(LINE))) Expanded;

typedef struct {
  const Matrix *matrix;
  const char *x;
  char *out;
  Dtype dtype;
  int tokens, slices, panels, tiles, spans;
  Input *inputs;        // (tiles, slices, the tile's tokens)
  uint8_t *last_panel;  // the rows that do not fill a panel, packed
} Job;

// `multiply` adds the four products of each lane's bytes to a partial sum, and `widen` adds that to a 32-bit one.
#if VNNI
INLINE int quads_per_sum(Format format) { return format == Q6_K ? 4 : QUADS; }
INLINE Ints first_partial(Format, Ints sum) { return sum; }
INLINE Ints widen(Format, Ints, Ints partial) { return partial; }
INLINE Ints multiply(Format, Ints partial, Words codes, Ints x) {
#if LANES == 16
  return (Ints)_mm512_dpbusd_epi32((__m512i)partial, (__m512i)codes, (__m512i)x);
#else
  return (Ints)_mm256_dpbusd_avx_epi32((__m256i)partial, (__m256i)codes, (__m256i)x);
#endif
}
#else
// Narrow codes are summed in 16 bits, for as long as that cannot overflow.
INLINE bool is_wide(Format format) { return layout(format).largest == 255; }
INLINE int quads_per_sum(Format format) { return is_wide(format) ? QUADS : 128 / (layout(format).largest + 1); }
INLINE Ints add_pairs(Native pairs) { return (Ints)SIMD(madd_epi16)(pairs, SIMD(set1_epi16)(1)); }
INLINE Ints first_partial(Format format, Ints sum) { return is_wide(format) ? sum : 0; }
INLINE Ints widen(Format format, Ints sum, Ints partial) {
  return is_wide(format) ? partial : sum + add_pairs((Native)partial);
}
INLINE Native times_sign(Native bytes, Native of) {
#if LANES == 16
  return _mm512_mask_sub_epi8(bytes, _mm512_movepi8_mask(of), (Native){0}, bytes);
#else
  return _mm256_sign_epi8(bytes, of);
#endif
}
INLINE Ints multiply(Format format, Ints partial, Words codes, Ints x) {
  Native a = (Native)codes, b = (Native)x;
  if (format == Q8_0)
    partial += add_pairs(SIMD(maddubs_epi16)(SIMD(abs_epi8)(a), times_sign(b, a)));
  else if (format == INT8)
    partial += add_pairs(SIMD(maddubs_epi16)(a, b));
  else
    partial = (Ints)SIMD(add_epi16)((Native)partial, SIMD(maddubs_epi16)(a, b));
  __asm__("" : "+v"(partial));  // or the compiler reorders the sum, and runs out of registers
  return partial;
}
#endif

// Adds the products of one slice of a block to `results`.
INLINE void add_slice(Format format, bool is_expanded, int tokens, const uint8_t *block, unsigned slice, const Input *x,
                      Floats results[][VECTORS]) {
  const Expanded *expanded = (const Expanded *)block;
  const int scales = format == Q6_K ? 2 : 1, quads = QUADS / scales, run = quads_per_sum(format);
  UNROLLED(half, scales) {
    Ints sums[TILE][VECTORS], partials[TILE][VECTORS];
    UNROLLED(t, tokens)
      UNROLLED(v, VECTORS) sums[t][v] = x[t].start[half];
    UNROLLED(i, quads) {
      int quad = half * quads + i;
      Words weights[VECTORS];
      UNROLLED(v, VECTORS) weights[v] = !is_expanded ? codes(format, block, slice, quad, v) : expanded->codes[quad][v];
      UNROLLED(t, tokens)
        UNROLLED(v, VECTORS) {
          if (i % run == 0) partials[t][v] = first_partial(format, sums[t][v]);
          partials[t][v] = multiply(format, partials[t][v], weights[v], x[t].quads[quad]);
          if (i % run == run - 1) sums[t][v] = widen(format, sums[t][v], partials[t][v]);
        }
    }
    UNROLLED(v, VECTORS) {
      Floats scale = !is_expanded ? factor(format, block, slice, half, v) : expanded->factors[half][v];
      UNROLLED(t, tokens) results[t][v] = fma_(fma_((Floats)sums[t][v], x[t].scale, x[t].unbias), scale, results[t][v]);
    }
  }
  if (has_minima(format))
    UNROLLED(v, VECTORS) {
      Floats minimum = !is_expanded ? factor(format, block, slice, 1, v) : expanded->factors[1][v];
      UNROLLED(t, tokens) results[t][v] = fma_(-minimum, input_sum(&x[t]), results[t][v]);
    }
}

// Some slices of a panel times one tile of tokens. Each slice prefetches `lines` from `ahead` on.
typedef struct {
  const uint8_t *weights;
  const Input *x;
  Floats (*results)[VECTORS];
  unsigned slices;
  int lines;
  const uint8_t *ahead;
} Tile;

INLINE void multiply_tile(Format format, bool is_expanded, int tokens, Tile tile) {
  const int per_block = is_expanded ? 1 : block_slices(format);
  const size_t stride = is_expanded ? sizeof(Expanded) : (size_t)PANEL * block_bytes(format);
  Floats results[TILE][VECTORS];
  UNROLLED(t, tokens)
    UNROLLED(v, VECTORS) results[t][v] = tile.results[t][v];
#pragma nounroll
  for (unsigned slice = 0; slice < tile.slices; slice++, tile.x += tokens) {
#pragma nounroll
    for (int line = 0; line < tile.lines; line++, tile.ahead += LINE) prefetch(tile.ahead);
    add_slice(format, is_expanded, tokens, tile.weights + slice / per_block * stride, slice % per_block, tile.x,
              results);
  }
  UNROLLED(t, tokens)
    UNROLLED(v, VECTORS) tile.results[t][v] = results[t][v];
}

INLINE void multiply_any_tile(Format format, bool is_expanded, int tokens, Tile tile) {
  UNROLLED(count, TILE)
    if (tokens == count + 1) multiply_tile(format, is_expanded, count + 1, tile);
}

INLINE void expand(Format format, const uint8_t *block, int slices, Expanded *out) {
  for (; slices > 0; slices -= block_slices(format), block += PANEL * block_bytes(format))
    UNROLLED(slice, block_slices(format)) {
      UNROLLED(quad, QUADS)
        UNROLLED(v, VECTORS) out->codes[quad][v] = codes(format, block, slice, quad, v);
      UNROLLED(which, block_slices(format) > 1 ? 2 : 1)
        UNROLLED(v, VECTORS) out->factors[which][v] = factor(format, block, slice, which, v);
      out++;
    }
}

INLINE void multiply_panel(Format format, const uint8_t *panel, const Input *x, int tokens, int slices,
                           Floats results[][VECTORS]) {
  const int chunk_bytes = CHUNK / block_slices(format) * PANEL * block_bytes(format), tiles = CEIL_DIV(tokens, TILE);
  const int lines = CEIL_DIV(chunk_bytes, LINE * CHUNK * tiles);
  const bool expands = layout(format).largest < 255 && tiles > 1;
  Expanded expanded[CHUNK];
  for (int first = 0; first < slices; first += CHUNK, panel += chunk_bytes) {
    Tile tile = {expands ? (const uint8_t *)expanded : panel, .slices = MIN(CHUNK, slices - first), .lines = lines};
    int bytes = chunk_bytes / CHUNK * tile.slices;
    tile.ahead = panel + (tiles > 1 ? bytes : PREFETCH_AHEAD);
    if (expands) expand(format, panel, tile.slices, expanded);
    for (int token = 0; token < tokens; token += TILE, tile.ahead += LINE * lines * tile.slices) {
      int count = MIN(TILE, tokens - token);
      tile.x = x + token * slices + first * count;
      tile.results = results + token;
      if (expands)
        multiply_any_tile(format, true, count, tile);
      else
        multiply_any_tile(format, false, count, tile);
    }
  }
}

static void write_results(const Job *job, int row, int first, int tokens, Floats results[][VECTORS]) {
  const Matrix *matrix = job->matrix;
  int rows = MIN(PANEL, matrix->rows - row), size = dtype_size(job->dtype);
  Floats scales[VECTORS] = {1, 1}, partial[VECTORS];
  if (matrix->row_scales) memcpy(scales, matrix->row_scales + row, rows * sizeof(float));
  for (int t = 0; t < tokens; t++) {
    void *out = job->out + ((size_t)(first + t) * matrix->rows + row) * size;
    UNROLLED(v, VECTORS) store(job->dtype, rows == PANEL ? out : partial, v * LANES, results[t][v] * scales[v]);
    if (rows < PANEL) memcpy(out, partial, rows * size);
  }
}

// A piece is one panel times a span of tiles.
INLINE void multiply_piece(Format format, const Job *job, int piece) {
  int span = piece / job->panels, row = piece % job->panels * PANEL;
  int first = job->tiles * span / job->spans * TILE;
  int tokens = MIN(job->tiles * (span + 1) / job->spans * TILE, job->tokens) - first;
  const Matrix *matrix = job->matrix;
  const uint8_t *panel = row + PANEL > matrix->rows ? job->last_panel : matrix->data + row * row_bytes(matrix);
  _Alignas(LINE) Floats results[PIECE_TILES * TILE][VECTORS];
  memset(results, 0, tokens * sizeof *results);
  for (int t = 0; t < tokens; t++)
    UNROLLED(v, VECTORS)
      prefetch(job->out + ((size_t)(first + t) * matrix->rows + row + v * LANES) * dtype_size(job->dtype));
  multiply_panel(format, panel, job->inputs + (size_t)first * job->slices, tokens, job->slices, results);
  write_results(job, row, first, tokens, results);
}

#define TASK(format) \
  static void multiply_##format(const void *job, int piece) { multiply_piece(format, job, piece); }
TASK(Q8_0)
TASK(Q4_0)
TASK(Q4_K)
TASK(Q5_K)
TASK(Q6_K)
TASK(INT8)
TASK(INT4)
static const Task tasks[] = {multiply_Q8_0, multiply_Q4_0, multiply_Q4_K, multiply_Q5_K,
                             multiply_Q6_K, multiply_INT8, multiply_INT4};

static void round_tile(const void *opaque, int tile) {
  const Job *job = opaque;
  int first = tile * TILE, tokens = MIN(TILE, job->tokens - first);
  size_t stride = (size_t)job->matrix->columns * dtype_size(job->dtype);
  for (int t = 0; t < tokens; t++)
    round_input(job->matrix, job->x + (first + t) * stride, job->dtype, job->inputs + (size_t)first * job->slices + t,
                tokens);
}

bool lc_matmul(const Matrix *matrix, const void *x, void *out, int tokens, Dtype dtype) {
  Job job = {matrix, x, out, dtype, tokens, .slices = matrix->columns / SLICE};
  job.panels = CEIL_DIV(matrix->rows, PANEL);
  job.tiles = CEIL_DIV(tokens, TILE);
  job.spans = CEIL_DIV(job.tiles, PIECE_TILES);
  size_t panel_bytes = PANEL * row_bytes(matrix);
  job.last_panel = workspace(panel_bytes + sizeof(Input) * tokens * job.slices);
  if (!job.last_panel) return false;
  job.inputs = (Input *)(job.last_panel + panel_bytes);
  if (matrix->rows % PANEL) {
    memset(job.last_panel, 0, panel_bytes);
    pack_panel(matrix, matrix->data + (job.panels - 1) * panel_bytes, matrix->rows % PANEL, job.last_panel);
  }
  parallel_for(job.tiles, round_tile, &job);
  parallel_for(job.spans * job.panels, tasks[matrix->format], &job);
  return true;
}
