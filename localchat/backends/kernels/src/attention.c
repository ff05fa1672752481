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
  TILE = 6,                // queries whose sums are in registers together
  PIECE_ROWS = 16 * TILE,  // queries in a piece
  SHORT_STEP = 16,         // tokens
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
  int partial_bytes;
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
    UNROLLED(line, BLOCK * 2 / LINE) prefetch((const char *)(own + BLOCK) + line * LINE);
    return;
  }
  int last = a->length - first - (a->window == NOT_CAUSAL ? 1 : a->tokens - token);
  int oldest = a->window > 0 ? last - a->window + 1 : 0;
  for (int j = 0; j < BLOCK; j++) mask[j] = j <= last && j >= oldest ? 0 : MINUS_INFINITY;
}

// Where a block's keys, or its values, lie in the cache, and where those lie that are read next.
typedef struct {
  const char *now[BLOCK], *next[BLOCK];
} Places;

typedef struct {
  float masks[PIECE_ROWS][BLOCK];  // by token, from the first row's on
  // Several tiles share a copy in floats. A lone tile reads the cache itself.
  float wide_keys[MAX_HEAD * BLOCK];    // (head_size, BLOCK)
  float wide_values[BLOCK * MAX_HEAD];  // (BLOCK, head_size)
  Places keys, values;
  int used;  // keys up to the last that any row sees
} __attribute__((aligned(LINE))) Block;

static const char zeros[MAX_HEAD * sizeof(float)];

INLINE void locate(const Attention *a, Heads heads, int head, int first, const char **out) {
  const char *start = heads.data + head * heads.head_stride;
  int count = MAX(MIN(BLOCK, a->length - first), 0);
  for (int j = 0; j < count; j++) out[j] = start + (a->cells ? a->cells[first + j] : first + j) * heads.token_stride;
  for (int j = count; j < BLOCK; j++) out[j] = zeros;
}

// False if the rows see none of the block's keys.
static bool find_block(const Job *job, Rows rows, int first, Block *block) {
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
  int head = rows.kv_head, next_head = head, next = first + BLOCK;
  bool ends_piece = (job->partials && next % CHUNK == 0) || next >= a->length;
  if (ends_piece && head + 1 < a->kv_heads) next_head++, next = job->partials ? first / CHUNK * CHUNK : 0;
  locate(a, a->keys, head, first, block->keys.now);
  locate(a, a->values, head, first, block->values.now);
  locate(a, a->keys, next_head, next, block->keys.next);
  locate(a, a->values, next_head, next, block->values.next);
  for (int j = 0; j < BLOCK; j++) {  // a key that no row sees may hold anything
    block->keys.now[j] = seen[j] ? block->keys.now[j] : zeros;
    block->values.now[j] = seen[j] ? block->values.now[j] : zeros;
  }
  return true;
}

// Dimensions `d` and up of the keys `first` and up, a dimension to a vector.
INLINE void read_keys(Dtype dtype, const Places *keys, int first, int d, Floats square[LANES]) {
  const int per_line = LINE / LANES / dtype_size(dtype), share = LANES / per_line;
  UNROLLED(j, LANES) square[j] = load(dtype, keys->now[first + j], d);
  UNROLLED(j, share) prefetch(keys->next[first + (unsigned)d / LANES % per_line * share + j] + d * dtype_size(dtype));
  transpose(square);
}

// `count` vectors of one value, from dimension `d` on.
INLINE void read_value(Dtype dtype, const Places *values, int j, int d, int count, Floats *out) {
  UNROLLED(v, count) {
    out[v] = load(dtype, values->now[j], d + v * LANES);
    if (v * LANES * dtype_size(dtype) % LINE == 0) prefetch(values->next[j] + (d + v * LANES) * dtype_size(dtype));
  }
}

INLINE void widen(Dtype dtype, int size, Block *block) {
  for (int first = 0; first < BLOCK; first += LANES) {
    for (int d = 0; d < size; d += LANES) {
      Floats square[LANES];
      read_keys(dtype, &block->keys, first, d, square);
      UNROLLED(i, LANES) store(FLOAT32, block->wide_keys, (d + i) * BLOCK + first, square[i]);
    }
    for (int j = first; j < first + LANES; j++)
      for (int d = 0; d < size; d += BLOCK)
        read_value(dtype, &block->values, j, d, BLOCK / LANES, (Floats *)&block->wide_values[j * size + d]);
  }
}

// Up to TILE rows, against one block.
typedef struct {
  float weights[TILE][BLOCK];  // their scores at first
  Floats shrink[TILE];         // of what the earlier blocks gave
  const Job *job;
  const Block *block;
  const float *queries;  // (rows, MAX_HEAD)
  const float *const *masks;
  Partial *partials;
} Tile;

enum { WIDE = 3 };  // beside the Dtypes: the block's copy in floats

// As many vectors across as leave registers for the operands.
INLINE int strip(int rows) { return LANES == 16 ? 4 : rows == 1 ? 8 : rows == 2 ? 4 : 2; }

INLINE void score(int source, int rows, Tile *tile) {
  const int size = tile->job->a.head_size, count = source == WIDE ? strip(rows) : 1;
  for (int first = 0; first < BLOCK; first += count * LANES) {
    Floats sums[TILE][8], keys[LANES];
    UNROLLED(r, rows)
      UNROLLED(v, count) sums[r][v] = load(FLOAT32, tile->masks[r], first + v * LANES);
    for (int d = 0; d < size; d += source == WIDE ? 1 : LANES) {
      if (source == WIDE) {
        UNROLLED(v, count) keys[v] = load(FLOAT32, tile->block->wide_keys, d * BLOCK + first + v * LANES);
        UNROLLED(r, rows)
          UNROLLED(v, count) sums[r][v] = fma_(tile->queries[r * MAX_HEAD + d], keys[v], sums[r][v]);
      } else {
        read_keys(source, &tile->block->keys, first, d, keys);
        UNROLLED(i, LANES)
          UNROLLED(r, rows) *sums[r] = fma_(tile->queries[r * MAX_HEAD + d + i], keys[i], *sums[r]);
      }
    }
    UNROLLED(r, rows)
      UNROLLED(v, count) store(FLOAT32, tile->weights[r], first + v * LANES, sums[r][v]);
  }
}

// In two passes, so that the rows' long chains of dependent steps overlap.
static void weigh(int rows, Tile *tile) {
  Floats most[TILE];
  for (int r = 0; r < rows; r++) {
    Partial *own = nth(tile->job, tile->partials, r);
    Floats *scores = (Floats *)tile->weights[r], top = own->most;
    UNROLLED(i, BLOCK / LANES) top = larger(scores[i], top);
    most[r] = largest(top);
  }
  for (int r = 0; r < rows; r++) {
    Partial *own = nth(tile->job, tile->partials, r);
    Floats *scores = (Floats *)tile->weights[r];
    tile->shrink[r] = power_of_two(own->most - most[r]);
    Floats sum = own->weights * tile->shrink[r];
    UNROLLED(i, BLOCK / LANES) sum += scores[i] = power_of_two(scores[i] - most[r]);
    own->most = most[r];
    own->weights = sum;
  }
}

INLINE void add_values(int source, int rows, const Tile *tile) {
  const int size = tile->job->a.head_size, count = strip(rows);
  const Block *block = tile->block;
  for (int d = 0; d < size; d += count * LANES) {
    Floats sums[TILE][8], value[8], *outs[TILE];
    UNROLLED(r, rows) outs[r] = (Floats *)&nth(tile->job, tile->partials, r)->out[d];
    UNROLLED(r, rows)
      UNROLLED(v, count) sums[r][v] = outs[r][v] * tile->shrink[r];
    for (int j = 0; j < block->used; j++) {
      if (source == WIDE)
        UNROLLED(v, count) value[v] = load(FLOAT32, block->wide_values, j * size + d + v * LANES);
      else
        read_value(source, &block->values, j, d, count, value);
      UNROLLED(r, rows)
        UNROLLED(v, count) sums[r][v] = fma_(tile->weights[r][j], value[v], sums[r][v]);
    }
    UNROLLED(r, rows)
      UNROLLED(v, count) outs[r][v] = sums[r][v];
  }
}

INLINE void attend_tile(int source, int rows, Tile *tile) {
  UNROLLED(i, TILE)
    if (rows == i + 1) score(source, i + 1, tile);
  weigh(rows, tile);
  UNROLLED(i, TILE)
    if (rows == i + 1) add_values(source, i + 1, tile);
}

static void clear(const Job *job, void *partials, int count) {
  memset(partials, 0, count * job->partial_bytes);
  for (int r = 0; r < count; r++) nth(job, partials, r)->most = LOWEST;
}

// `queries` is (rows, MAX_HEAD). False if the rows see none of the chunk's keys.
static bool attend_chunk(const Job *job, Rows rows, const float *queries, int chunk, void *partials) {
  Block block;
  _Alignas(LINE) Tile tile;
  const float *masks[PIECE_ROWS];
  const int dtype = job->a.cache_dtype, source = rows.count > TILE ? WIDE : dtype;
  bool any = false;
  for (int r = 0; r < rows.count; r++) masks[r] = block.masks[(rows.first + r) / job->group - rows.first / job->group];
  clear(job, partials, rows.count);
  tile.job = job;
  tile.block = &block;
  for (int first = chunk * CHUNK; first < MIN((chunk + 1) * CHUNK, job->a.length); first += BLOCK) {
    if (!find_block(job, rows, first, &block)) continue;
    any = true;
    UNROLLED(i, WIDE)
      if (source == WIDE && dtype == i) widen(i, job->a.head_size, &block);
    for (int r = 0; r < rows.count; r += TILE) {
      tile.queries = queries + r * MAX_HEAD;
      tile.masks = masks + r;
      tile.partials = nth(job, partials, r);
      UNROLLED(i, WIDE + 1)
        if (source == i) attend_tile(i, MIN(TILE, rows.count - r), &tile);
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
