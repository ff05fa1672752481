// The part of ggml's binary interface that the device needs, in the one version that gguf/own_kernels.py accepts.
// It is declared here since llama.cpp may be installed later than this library is built, or never.
#pragma once

#include "kernels.h"

enum { GGML_DIMS = 4, GGML_SOURCES = 10, GGML_API_VERSION = 3 };
enum { GGML_F32 = 0, GGML_F16 = 1, GGML_Q4_0 = 2, GGML_Q8_0 = 8, GGML_Q4_K = 12, GGML_Q5_K = 13, GGML_Q6_K = 14 };
enum { GGML_SUCCESS = 0, GGML_FAILED = -1, GGML_OUT_OF_MEMORY = -2 };
enum { GGML_FLAG_COMPUTE = 16, GGML_USAGE_WEIGHTS = 1, GGML_DEVICE_CPU = 0, GGML_DEVICE_ACCELERATOR = 3 };

typedef struct Tensor {
  int type;
  void *buffer;
  int64_t ne[GGML_DIMS];  // sizes, the innermost first
  size_t nb[GGML_DIMS];   // strides in bytes
  int op;
  union {
    int32_t ints[16];
    float floats[16];
  } params;
  int32_t flags;
  struct Tensor *src[GGML_SOURCES], *view_src;
  size_t view_offset;
  char *data;
  char name[64];
  const void *extra;  // for the backend that runs it
  char padding[8];
} Tensor;

typedef struct {
  int capacity, count, leaves;
  Tensor **nodes;
  void *unused[9];
} Graph;

typedef struct {
  size_t work_size;
  void *work;
  int threads;
  void *unused[4];
} Plan;

typedef struct Registry {
  int api_version;
  const char *(*name)(void *);
  size_t (*device_count)(void *);
  void *(*device)(void *, size_t);
  void *(*find_function)(void *, const char *);
  void *context;
} Registry;

typedef struct {
  const char *name, *description;
  size_t free_memory, total_memory;
  int type;
} Properties;  // and more, which ggml has zeroed

typedef struct {
  const char *(*name)(void *);
  const char *(*description)(void *);
  void (*memory)(void *, size_t *free, size_t *total);
  int (*type)(void *);
  void (*properties)(void *, Properties *);
  void *(*start)(void *, const char *);
  void *(*buffer_type)(void *);
  void *optional_buffers[2];
  bool (*supports_op)(void *, const Tensor *);
  bool (*supports_buffer_type)(void *, void *);
  void *optional[4];
  Registry *registry;
  void *context;
} Device;

typedef struct {
  const uint8_t *guid;
  const char *(*name)(void *);
  void (*free)(void *);
  void *optional_async_and_plans[10];
  int (*compute)(void *, Graph *);
  void *optional[3];
  Device *device;
  void *context;
} Backend;

// ggml's own functions, which Python looks up under these names with "ggml_" before them.
typedef struct {
  const char *(*op_name)(int);
  bool (*is_contiguous)(const Tensor *);
  bool (*is_quantized)(int type);
  Plan (*graph_plan)(Graph *, int threads, void *pool);
  int (*graph_compute)(Graph *, Plan *);
  Device *(*backend_dev_by_type)(int);
  void *(*backend_cpu_buffer_type)(void);
  bool (*backend_buft_is_host)(void *);
  int (*backend_buffer_get_usage)(void *);
} Ggml;

extern Ggml ggml;

// The device to name in llama_model_params.devices, or NULL if ggml's interface is another version.
EXPORT Device *lc_ggml_device(const Ggml *functions);

static inline bool is_op(const Tensor *node, const char *name) {
  return !__builtin_strcmp(ggml.op_name(node->op), name);
}
static inline int64_t count_rows(const Tensor *tensor) { return tensor->ne[1] * tensor->ne[2] * tensor->ne[3]; }

// Runs a node on ggml's own kernel.
int run_stock(Tensor *node);
