// Runs the nodes that we have no kernel for on ggml's own, and where it can on our threads.
//
// ggml's threads meet at a barrier after every node, so one of them that has no core stalls the rest. They are started
// only for a node that is large and that cannot be cut into pieces here.
#include <stdatomic.h>
#include <stdlib.h>

#include "ggml.h"
#include "pool.h"

enum { PIECE_VALUES = 32768, WORTH_GGML_THREADS = 131072 };

static int run_on(int threads, Tensor *node) {
  Graph graph = {.capacity = 1, .count = 1, .nodes = &node};
  Plan plan = ggml.graph_plan(&graph, threads, NULL);
  if (plan.work_size && !(plan.work = malloc(plan.work_size))) return GGML_OUT_OF_MEMORY;
  int status = ggml.graph_compute(&graph, &plan);
  free(plan.work);
  return status;
}

static int64_t count_values(const Tensor *tensor) { return tensor->ne[0] * count_rows(tensor); }

static bool is_any_op(const Tensor *node, const char *const *names) {
  for (; *names; names++)
    if (is_op(node, *names)) return true;
  return false;
}

// The dimension along which a node can be cut, with its sources, or 0.
static int cut_dimension(const Tensor *node) {
  static const char *const by_rows[] = {"ADD", "MUL", "SCALE", "NORM", "RMS_NORM", "L2_NORM", "GLU", "UNARY", NULL};
  if (is_op(node, "ROPE")) return node->src[1]->ne[0] == node->ne[2] ? 2 : 0;  // one position a token
  if (!is_any_op(node, by_rows)) return 0;
  int dimension = GGML_DIMS - 1;
  while (dimension && node->ne[dimension] == 1) dimension--;
  for (Tensor *const *source = node->src; *source; source++)
    if ((*source)->ne[dimension] != node->ne[dimension] && (*source)->ne[dimension] != 1) return 0;
  return dimension;
}

typedef struct {
  const Tensor *node;
  int dimension;
  int64_t step;
  atomic_int *status;
} Job;

static void narrow(Tensor *tensor, int dimension, int64_t first, int64_t count) {
  tensor->data += first * tensor->nb[dimension];
  tensor->ne[dimension] = count;
}

static void run_piece(const void *opaque, int piece) {
  const Job *job = opaque;
  Tensor node = *job->node, sources[GGML_SOURCES];
  int64_t whole = node.ne[job->dimension], first = piece * job->step, count = MIN(job->step, whole - first);
  narrow(&node, job->dimension, first, count);
  for (int i = 0; node.src[i]; i++) {
    sources[i] = *node.src[i];
    node.src[i] = &sources[i];
    int dimension = i == 1 && is_op(&node, "ROPE") ? 0 : job->dimension;
    if (sources[i].ne[dimension] == whole) narrow(&sources[i], dimension, first, count);
  }
  int status = run_on(1, &node);
  if (status != GGML_SUCCESS) *job->status = status;
}

// A rough count of the values that a node reads or writes.
static int64_t work_of(const Tensor *node) {
  if (is_op(node, "SET_ROWS")) return count_values(node->src[0]) / 16;  // it is a view of the whole cache
  if (is_op(node, "GET_ROWS")) return count_values(node);
  int64_t work = count_values(node);
  if (is_op(node, "MUL_MAT") || is_op(node, "MUL_MAT_ID")) return work * node->src[0]->ne[0] / 4;
  for (int i = 0; i < GGML_SOURCES; i++) work = MAX(work, node->src[i] ? count_values(node->src[i]) : 0);
  return work;
}

int run_stock(Tensor *node) {
  int64_t work = work_of(node);
  int dimension = work > PIECE_VALUES ? cut_dimension(node) : 0;
  if (!dimension) return run_on(work > WORTH_GGML_THREADS ? thread_count() : 1, node);
  atomic_int status = GGML_SUCCESS;
  Job job = {node, dimension, CEIL_DIV(node->ne[dimension] * PIECE_VALUES, work), &status};
  parallel_for(CEIL_DIV(node->ne[dimension], job.step), run_piece, &job);
  return status;
}
