// The kernels as a ggml device, which llama.cpp is given as if it were a GPU.
//
// It uses the CPU's own buffers and takes nearly every node, so nothing is copied, the graph stays in one piece, and a
// tied embedding is held once. Weights are packed in place when they are first multiplied, so they must not be mapped.
#include <stdlib.h>

#include "ggml.h"
#include "pool.h"

Ggml ggml;
static Device device, *cpu;

// What a weight's `extra` points at. A weight that something reads in a way we do not know is unpacked for good.
static const char PACKED, UNPACKED;

static int format_of(const Tensor *tensor) {
  const int types[] = {
      [Q8_0] = GGML_Q8_0, [Q4_0] = GGML_Q4_0, [Q4_K] = GGML_Q4_K, [Q5_K] = GGML_Q5_K, [Q6_K] = GGML_Q6_K};
  for (int format = Q8_0; format <= Q6_K; format++)
    if (tensor->type == types[format]) return format;
  return -1;
}

static Matrix matrix_of(const Tensor *weights) {
  return (Matrix){(uint8_t *)weights->data, NULL, format_of(weights), weights->ne[1], weights->ne[0]};
}

static bool is_our_matrix(const Tensor *tensor) {
  return format_of(tensor) >= 0 && count_rows(tensor) == tensor->ne[1] && !tensor->view_src;
}

static bool is_our_matmul(const Tensor *node) {
  const Tensor *weights = node->src[0], *x = node->src[1];
  return is_op(node, "MUL_MAT") && is_our_matrix(weights) && weights->extra != &UNPACKED &&
         ggml.backend_buffer_get_usage(weights->buffer) == GGML_USAGE_WEIGHTS && x->type == GGML_F32 &&
         x->nb[0] == sizeof(float) && node->type == GGML_F32 && ggml.is_contiguous(node);
}

static bool matmul(Tensor *node) {
  Tensor *weights = node->src[0], *x = node->src[1];
  Matrix matrix = matrix_of(weights);
  if (!weights->extra && !lc_pack(&matrix, false)) return false;
  weights->extra = &PACKED;
  if (ggml.is_contiguous(x)) return lc_matmul(&matrix, x->data, node->data, count_rows(x), FLOAT32);
  size_t size = x->ne[0] * sizeof(float);
  char *rows = malloc(count_rows(x) * size);
  for (int64_t row = 0; rows && row < count_rows(x); row++) {
    int64_t i1 = row % x->ne[1], i2 = row / x->ne[1] % x->ne[2], i3 = row / x->ne[1] / x->ne[2];
    __builtin_memcpy(rows + row * size, x->data + i1 * x->nb[1] + i2 * x->nb[2] + i3 * x->nb[3], size);
  }
  bool done = rows && lc_matmul(&matrix, rows, node->data, count_rows(x), FLOAT32);
  free(rows);
  return done;
}

static bool is_packed_lookup(const Tensor *node) {
  return is_op(node, "GET_ROWS") && node->src[0]->extra == &PACKED && count_rows(node->src[1]) == 1;
}

// The rows are copied out as they were stored, and ggml reads them from there.
static int look_up_rows(const Tensor *node) {
  Tensor own = *node, table = *node->src[0], ids = *node->src[1];
  Matrix matrix = matrix_of(&table);
  int count = ids.ne[0];
  int32_t *order = workspace(count * (sizeof *order + table.nb[1]));
  if (!order) return GGML_OUT_OF_MEMORY;
  table.data = (char *)(order + count);
  for (int i = 0; i < count; i++) {
    int32_t row = *(int32_t *)(ids.data + i * ids.nb[0]);
    if (row < 0 || row >= matrix.rows) return GGML_FAILED;
    lc_read_row(&matrix, row, (uint8_t *)table.data + i * table.nb[1]);
    order[i] = i;
  }
  table.ne[1] = count;
  ids.data = (char *)order;
  ids.nb[0] = sizeof *order;
  own.src[0] = &table;
  own.src[1] = &ids;
  return run_stock(&own);
}

static bool is_our_attention(const Tensor *node) {
  if (!is_op(node, "FLASH_ATTN_EXT")) return false;
  const Tensor *q = node->src[0], *k = node->src[1], *v = node->src[2], *mask = node->src[3], *sinks = node->src[4];
  bool alibi = node->params.floats[1], soft_cap = node->params.floats[2];
  return q->ne[0] % 64 == 0 && q->ne[0] <= 256 && v->ne[0] == q->ne[0] && v->ne[2] == k->ne[2] && q->type == GGML_F32 &&
         k->type == GGML_F16 && v->type == GGML_F16 && q->nb[0] == 4 && k->nb[0] == 2 && v->nb[0] == 2 &&
         (mask ? mask->ne[2] == 1 : !node->src[5]) && !sinks && !alibi && !soft_cap;
}

// Each slice is a sequence, or all of them together under one mask.
static bool attention(const Tensor *node) {
  const Tensor *q = node->src[0], *k = node->src[1], *v = node->src[2], *mask = node->src[3], *cells = node->src[5];
  for (int64_t slice = 0; slice < q->ne[3]; slice++) {
    Attention one = {
        .queries = {q->data + slice * q->nb[3], q->nb[1], q->nb[2]},
        .keys = {k->data + slice % k->ne[3] * k->nb[3], k->nb[1], k->nb[2]},
        .values = {v->data + slice % v->ne[3] * v->nb[3], v->nb[1], v->nb[2]},
        .out = {node->data + slice * node->nb[3], node->nb[2], node->nb[1]},
        .dtype = FLOAT32,
        .cache_dtype = FLOAT16,
        .tokens = q->ne[1],
        .length = mask ? mask->ne[0] : k->ne[1],
        .heads = q->ne[2],
        .kv_heads = k->ne[2],
        .head_size = q->ne[0],
        .scale = node->params.floats[0],
        .window = NOT_CAUSAL,
        .mask = mask ? (const uint16_t *)(mask->data + slice % mask->ne[3] * mask->nb[3]) : NULL,
        .cells = cells ? (const int32_t *)(cells->data + slice * cells->nb[1]) : NULL,
    };
    if (!lc_attention(&one)) return false;
  }
  return true;
}

static Tensor *viewed(Tensor *tensor) { return tensor && tensor->view_src ? tensor->view_src : tensor; }

static bool unpack_sources(const Tensor *node) {
  for (int i = 0; i < GGML_SOURCES; i++) {
    Tensor *source = viewed(node->src[i]);
    if (!source || source->extra != &PACKED) continue;
    Matrix matrix = matrix_of(source);
    if (!lc_pack(&matrix, true)) return false;
    source->extra = &UNPACKED;
  }
  return true;
}

static int run(Tensor *node) {
  if (!(node->flags & GGML_FLAG_COMPUTE) || !node->ne[0] || !count_rows(node)) return GGML_SUCCESS;
  if (is_op(node, "VIEW") || is_op(node, "RESHAPE") || is_op(node, "PERMUTE")) return GGML_SUCCESS;
  if (is_our_matmul(node)) return matmul(node) ? GGML_SUCCESS : GGML_OUT_OF_MEMORY;
  if (is_our_attention(node)) return attention(node) ? GGML_SUCCESS : GGML_OUT_OF_MEMORY;
  if (is_packed_lookup(node)) return look_up_rows(node);
  return unpack_sources(node) ? run_stock(node) : GGML_OUT_OF_MEMORY;
}

static int compute(void *, Graph *graph) {
  int status = GGML_SUCCESS;
  for (int i = 0; i < graph->count && status == GGML_SUCCESS; i++) status = run(graph->nodes[i]);
  return status;
}

// Other quantized weights are left to the CPU's device, which has packed forms of its own for some.
static bool supports_op(void *, const Tensor *node) {
  bool multiplies = is_op(node, "MUL_MAT") || is_op(node, "MUL_MAT_ID");
  if (multiplies && ggml.is_quantized(node->src[0]->type) && !is_our_matrix(viewed(node->src[0]))) return false;
  return cpu->supports_op(cpu, node);
}

static const char *name(void *) { return "localchat"; }
static int type(void *) { return GGML_DEVICE_ACCELERATOR; }
static void memory(void *, size_t *free, size_t *total) { cpu->memory(cpu, free, total); }
static void properties(void *, Properties *out) { *out = (Properties){name(NULL), name(NULL), 0, 0, type(NULL)}; }
static void *buffer_type(void *) { return ggml.backend_cpu_buffer_type(); }
static bool supports_buffer_type(void *, void *kind) { return ggml.backend_buft_is_host(kind); }
static void stop(void *) {}

static void *start(void *, const char *) {
  static const uint8_t guid[16] = "localchat";
  static Backend backend = {.guid = guid, .name = name, .free = stop, .compute = compute, .device = &device};
  return &backend;
}

static void set_threads(void *, int count) { lc_set_threads(count); }

static void *find_function(void *, const char *wanted) {
  return __builtin_strcmp(wanted, "ggml_backend_set_n_threads") ? NULL : (void *)set_threads;
}

Device *lc_ggml_device(const Ggml *functions) {
  static Registry registry = {.api_version = GGML_API_VERSION, .name = name, .find_function = find_function};
  ggml = *functions;
  cpu = ggml.backend_dev_by_type(GGML_DEVICE_CPU);
  if (!cpu || cpu->registry->api_version != GGML_API_VERSION) return NULL;
  device = (Device){.name = name,
                    .description = name,
                    .memory = memory,
                    .type = type,
                    .properties = properties,
                    .start = start,
                    .buffer_type = buffer_type,
                    .supports_op = supports_op,
                    .supports_buffer_type = supports_buffer_type,
                    .registry = &registry};
  return &device;
}
