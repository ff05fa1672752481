// Flash attention. All the queries that share a KV head, over all the tokens of a step, read its cache together.
//
// Keys are taken in fixed chunks, each with a softmax of its own, and the chunks are merged in order. A short step
// gives its chunks to different threads, and a long one its queries, but the arithmetic is the same.
#include "pool.h"
#include "simd.h"

enum {
  MAX_HEAD = 256,
  BLOCK = 64,  // keys that are widened to floats at a time. A head's size is a multiple of it too
  CHUNK = 4 * BLOCK,
  TILE = 6,               // queries whose sums are in registers together
  PIECE_ROWS = 8 * TILE,  // queries in a piece
  SHORT_STEP = 16,        // tokens
  LINE = 64,
  MASKED = 0xfc00,  // minus infinity in float16
};
#define LOG2_E 1.44269504f
#define LOWEST -1e30f
#define MINUS_INFINITY (-__builtin_inff())

// One query's softmax over some keys. Scores are in bits, and weights are 2 to the score less `most`.
typedef struct {
  Floats most;     // the same in every lane
  Floats weights;  // whose lanes add up to the sum
  float out[];     // the weighted sum of the values
} Partial;

typedef struct {
  Attention a;
  int group, rows, chunks;  // a row is one query: token row / group, and head row % group of a KV head's
  int piece_rows, partial_bytes;
  char *partials;  // of a short step: (chunks, kv_heads, rows)
} Job;

// The rows from `first` on of one KV head.
typedef struct {
  int kv_head, first, count;
} Rows;

INLINE Partial *nth(const Job *job, void *partials, size_t index) {
  return (Partial *)((char *)partials + index * job->partial_bytes);
}

INLINE char *place(const Job *job, Heads heads, Rows rows, int r) {
  int row = rows.first + r;
  return heads.data + row / job->group * heads.token_stride +
         (rows.kv_head * job->group + row % job->group) * heads.head_stride;
}

// For x <= 0, to within 3e-6. It is exactly 1 at 0, and 0 long before it would be denormal.
INLINE Floats power_of_two(Floats x) {
  Ints whole = rounded(x);
  Floats part = x - convert(whole, Floats), sum = 1.3400432e-3f;
  const float terms[] = {9.6760365e-3f, 5.5503272e-2f, 0.24022107f, 0.69314719f, 1};
  UNROLLED(i, 5) sum = fma_(sum, part, terms[i]);
  return x < -60 ? 0 : sum * (Floats)((whole + 127) << 23);
}

INLINE void transpose(Floats square[LANES]) {
  UNROLLED(step, __builtin_ctz(LANES)) UNROLLED(i, LANES) {
    int bit = 1 << step;
    if (i & bit) continue;
    Floats upper = square[i], lower = square[i | bit];
    UNROLLED(lane, LANES) {
      square[i][lane] = lane & bit ? lower[lane ^ bit] : upper[lane];
      square[i | bit][lane] = lane & bit ? lower[lane] : upper[lane ^ bit];
    }
  }
}

// What a token adds to the scores of a block of keys.
static void read_mask(const Attention *a, int token, int first, float mask[BLOCK]) {
  if (a->mask) {
    const uint16_t *own = a->mask + (size_t)token * a->length + first;
    uint16_t padded[BLOCK];
    if (first + BLOCK > a->length) {
      for (int j = 0; j < BLOCK; j++) padded[j] = first + j < a->length ? own[j] : MASKED;
      own = padded;
    }
    UNROLLED(i, BLOCK / LANES) store(FLOAT32, mask, i * LANES, load(FLOAT16, own, i * LANES) * LOG2_E);
    return;
  }
  int last = a->length - a->tokens + token - first, oldest = a->window ? last - a->window + 1 : 0;
  for (int j = 0; j < BLOCK; j++) mask[j] = j <= last && j >= oldest ? 0 : MINUS_INFINITY;
}

typedef struct {
  float masks[PIECE_ROWS][BLOCK];  // by token, from the first row's on
  float keys[MAX_HEAD * BLOCK];    // (head_size, BLOCK)
  float values[BLOCK * MAX_HEAD];  // (BLOCK, head_size)
  int used;                        // keys up to the last that any row sees
} __attribute__((aligned(LINE))) Block;

INLINE const char *cached(const Attention *a, Heads heads, int kv_head, int key) {
  return heads.data + (a->cells ? a->cells[key] : key) * heads.token_stride + kv_head * heads.head_stride;
}

// A key that no row sees may hold anything, so zeros are read instead.
INLINE void widen_block(Dtype dtype, const Attention *a, int kv_head, int first, const int *seen, Block *block) {
  static const float zeros[MAX_HEAD];
  const int size = a->head_size;
  for (int start = 0; start < BLOCK; start += LANES) {
    const void *keys[LANES];
    for (int j = start; j < start + LANES; j++) {
      keys[j - start] = seen[j] ? (const void *)cached(a, a->keys, kv_head, first + j) : zeros;
      const void *values = seen[j] ? (const void *)cached(a, a->values, kv_head, first + j) : zeros;
      for (int d = 0; d < size; d += BLOCK)
        UNROLLED(i, BLOCK / LANES) {
          store(FLOAT32, block->values, j * size + d + i * LANES, load(dtype, values, d + i * LANES));
        }
      int next = first + BLOCK + j;
      if (next < a->length)
        for (int at = 0; at < size * dtype_size(dtype); at += LINE) {
          prefetch(cached(a, a->keys, kv_head, next) + at);
          prefetch(cached(a, a->values, kv_head, next) + at);
        }
    }
    for (int d = 0; d < size; d += LANES) {
      Floats square[LANES];
      UNROLLED(j, LANES) square[j] = load(dtype, keys[j], d);
      transpose(square);
      UNROLLED(i, LANES) store(FLOAT32, block->keys, (d + i) * BLOCK + start, square[i]);
    }
  }
}

// False if the rows see none of the block's keys.
static bool read_block(const Job *job, Rows rows, int first, Block *block) {
  const Attention *a = &job->a;
  int first_token = rows.first / job->group, last_token = (rows.first + rows.count - 1) / job->group;
  int seen[BLOCK] = {0}, used = 0;
  for (int token = first_token; token <= last_token; token++) {
    float *mask = block->masks[token - first_token];
    read_mask(a, token, first, mask);
    for (int j = 0; j < BLOCK; j++) seen[j] |= mask[j] != MINUS_INFINITY;
  }
  for (int j = 0; j < BLOCK; j++) used = MAX(used, seen[j] * (j + 1));
  if (!(block->used = used)) return false;
  UNROLLED(dtype, 3) if (a->cache_dtype == (Dtype)dtype) widen_block(dtype, a, rows.kv_head, first, seen, block);
  return true;
}

// As many vectors across as leave registers for the operands.
INLINE int strip(int rows) { return LANES == 16 ? 4 : rows == 1 ? 8 : rows == 2 ? 4 : 2; }

// sums (rows, strip) += left (rows, depth) times right (depth, strip)
INLINE void multiply(int rows, const float *left, int left_stride, const float *right, int right_stride, int depth,
                     Floats sums[TILE][8]) {
  for (int k = 0; k < depth; k++, right += right_stride)
    UNROLLED(r, rows) UNROLLED(v, strip(rows)) {
      sums[r][v] = fma_(left[r * left_stride + k], load(FLOAT32, right, v * LANES), sums[r][v]);
    }
}

INLINE void attend_tile(int rows, const Job *job, const float *queries, const float *const *masks, const Block *block,
                        Partial *partials) {
  const int size = job->a.head_size, width = strip(rows) * LANES;
  _Alignas(LINE) float weights[TILE][BLOCK];
  Floats sums[TILE][8], shrink[TILE];
  for (int j = 0; j < BLOCK; j += width) {
    UNROLLED(r, rows) UNROLLED(v, strip(rows)) sums[r][v] = load(FLOAT32, masks[r], j + v * LANES);
    multiply(rows, queries, MAX_HEAD, block->keys + j, BLOCK, size, sums);
    UNROLLED(r, rows) UNROLLED(v, strip(rows)) store(FLOAT32, weights[r], j + v * LANES, sums[r][v]);
  }
  for (int r = 0; r < rows; r++) {
    Partial *own = nth(job, partials, r);
    Floats *scores = (Floats *)weights[r], most = own->most;
    UNROLLED(i, BLOCK / LANES) most = larger(scores[i], most);
    most = largest(most);
    shrink[r] = power_of_two(own->most - most);
    Floats sum = own->weights * shrink[r];
    UNROLLED(i, BLOCK / LANES) sum += scores[i] = power_of_two(scores[i] - most);
    own->most = most;
    own->weights = sum;
  }
  for (int d = 0; d < size; d += width) {
    UNROLLED(r, rows) UNROLLED(v, strip(rows)) {
      sums[r][v] = load(FLOAT32, nth(job, partials, r)->out, d + v * LANES) * shrink[r];
    }
    multiply(rows, *weights, BLOCK, block->values + d, size, block->used, sums);
    UNROLLED(r, rows) UNROLLED(v, strip(rows)) store(FLOAT32, nth(job, partials, r)->out, d + v * LANES, sums[r][v]);
  }
}

static void clear(const Job *job, void *partials, int count) {
  memset(partials, 0, count * job->partial_bytes);
  for (int r = 0; r < count; r++) nth(job, partials, r)->most = LOWEST;
}

// `queries` is (rows, MAX_HEAD). False if the rows see none of the chunk's keys.
static bool attend_chunk(const Job *job, Rows rows, const float *queries, int chunk, void *partials) {
  Block block;
  const float *masks[PIECE_ROWS];
  bool any = false;
  for (int r = 0; r < rows.count; r++) masks[r] = block.masks[(rows.first + r) / job->group - rows.first / job->group];
  clear(job, partials, rows.count);
  for (int first = chunk * CHUNK; first < MIN((chunk + 1) * CHUNK, job->a.length); first += BLOCK) {
    if (!read_block(job, rows, first, &block)) continue;
    any = true;
    for (int r = 0; r < rows.count; r += TILE)
      UNROLLED(i, TILE) {
        if (MIN(TILE, rows.count - r) == i + 1)
          attend_tile(i + 1, job, queries + r * MAX_HEAD, masks + r, &block, nth(job, partials, r));
      }
  }
  return any;
}

static void read_queries(const Job *job, Rows rows, float *queries) {
  for (int r = 0; r < rows.count; r++) {
    const char *own = place(job, job->a.queries, rows, r);
    for (int d = 0; d < job->a.head_size; d += LANES)
      store(FLOAT32, queries, r * MAX_HEAD + d, load(job->a.dtype, own, d) * (job->a.scale * LOG2_E));
  }
}

static void merge(const Job *job, void *wholes, void *parts, int count) {
  for (int r = 0; r < count; r++) {
    Partial *whole = nth(job, wholes, r), *part = nth(job, parts, r);
    Floats most = larger(whole->most, part->most);
    Floats old = power_of_two(whole->most - most), new = power_of_two(part->most - most);
    whole->most = most;
    whole->weights = fma_(part->weights, new, whole->weights * old);
    for (int d = 0; d < job->a.head_size; d += LANES)
      store(FLOAT32, whole->out, d, fma_(load(FLOAT32, part->out, d), new, load(FLOAT32, whole->out, d) * old));
  }
}

static void write_out(const Job *job, Rows rows, void *wholes) {
  for (int r = 0; r < rows.count; r++) {
    const Partial *whole = nth(job, wholes, r);
    Floats sum = total(whole->weights), inverse = sum == 0 ? 0 : 1 / sum;
    char *out = place(job, job->a.out, rows, r);
    for (int d = 0; d < job->a.head_size; d += LANES)
      store(job->a.dtype, out, d, load(FLOAT32, whole->out, d) * inverse);
  }
}

typedef struct {
  _Alignas(LINE) char bytes[PIECE_ROWS * (sizeof(Partial) + MAX_HEAD * sizeof(float))];
} Partials;

// The `index`th run of rows, counting through all KV heads.
static Rows rows_of(const Job *job, int index) {
  int runs = CEIL_DIV(job->rows, PIECE_ROWS), first = index % runs * PIECE_ROWS;
  return (Rows){index / runs, first, MIN(PIECE_ROWS, job->rows - first)};
}

static int count_runs(const Job *job) { return job->a.kv_heads * CEIL_DIV(job->rows, PIECE_ROWS); }

static Partial *stored(const Job *job, Rows rows, int chunk) {
  return nth(job, job->partials, ((size_t)chunk * job->a.kv_heads + rows.kv_head) * job->rows + rows.first);
}

static void attend_one_chunk(const void *job, int piece) {
  Rows rows = rows_of(job, piece % count_runs(job));
  int chunk = piece / count_runs(job);
  _Alignas(LINE) float queries[PIECE_ROWS * MAX_HEAD];
  read_queries(job, rows, queries);
  attend_chunk(job, rows, queries, chunk, stored(job, rows, chunk));
}

static void merge_chunks(const void *opaque, int piece) {
  const Job *job = opaque;
  Rows rows = rows_of(job, piece);
  Partials wholes;
  clear(job, &wholes, rows.count);
  for (int chunk = 0; chunk < job->chunks; chunk++) merge(job, &wholes, stored(job, rows, chunk), rows.count);
  write_out(job, rows, &wholes);
}

static void attend_all_chunks(const void *opaque, int piece) {
  const Job *job = opaque;
  Rows rows = rows_of(job, piece);
  _Alignas(LINE) float queries[PIECE_ROWS * MAX_HEAD];
  Partials wholes, parts;
  read_queries(job, rows, queries);
  clear(job, &wholes, rows.count);
  for (int chunk = 0; chunk < job->chunks; chunk++)
    if (attend_chunk(job, rows, queries, chunk, &parts)) merge(job, &wholes, &parts, rows.count);
  write_out(job, rows, &wholes);
}

bool lc_attention(const Attention *a) {
  Job job = {*a, .group = a->heads / a->kv_heads, .partial_bytes = sizeof(Partial) + a->head_size * sizeof(float)};
  job.rows = a->tokens * job.group;
  job.chunks = CEIL_DIV(a->length, CHUNK);
  if (a->tokens > SHORT_STEP || job.chunks == 1) {
    parallel_for(count_runs(&job), attend_all_chunks, &job);
    return true;
  }
  job.partials = workspace((size_t)job.chunks * a->heads * a->tokens * job.partial_bytes);
  if (!job.partials) return false;
  parallel_for(job.chunks * count_runs(&job), attend_one_chunk, &job);
  parallel_for(count_runs(&job), merge_chunks, &job);
  return true;
}
