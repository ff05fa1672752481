// A thread pool for a machine that is doing other things too.
//
// There is no barrier: a job ends when its pieces are done, whoever did them, so a thread that has no core is not
// waited for. Each thread starts on a run of pieces of its own, which keeps its reads sequential, and then takes what
// the others have left. An idle thread offers its core to other programs, and so mostly loses it between pieces.
#include "pool.h"

#include <immintrin.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <x86intrin.h>

enum { MAX_THREADS = 256, STACK_BYTES = 2 << 20, LINE = 64 };
// In ticks of the time stamp counter, of which there are 2 to 4 in a nanosecond.
enum { YIELD_EVERY = 20000, IDLE_SPIN = 3000000, FINISH_SPIN = 400000 };

// The pieces from the low half of `span` up to its high half. Taking one is adding 1.
static struct {
  _Alignas(LINE) _Atomic uint64_t span;
} runs[MAX_THREADS];

// A job cannot end while one of its pieces is held, so whoever has taken a piece may read these.
static Task current_task;
static const void *current_job;

static _Alignas(LINE) atomic_int unfinished;
static _Alignas(LINE) atomic_uint jobs_posted;
static atomic_int threads = 1, sleeping_workers, sleeping_callers;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t posted = PTHREAD_COND_INITIALIZER, finished = PTHREAD_COND_INITIALIZER;

static void wake(pthread_cond_t *condition) {
  pthread_mutex_lock(&lock);
  pthread_mutex_unlock(&lock);
  pthread_cond_broadcast(condition);
}

static void take_pieces(int thread) {
  int done = 0, count = threads;
  for (int i = 0; i < count; i++) {
    _Atomic uint64_t *run = &runs[(thread + i) % count].span;
    for (uint64_t span = *run; (uint32_t)span < span >> 32; span = *run) {
      span = atomic_fetch_add(run, 1);
      if ((uint32_t)span >= span >> 32) break;
      current_task(current_job, (int)span);
      done++;
    }
  }
  if (done && atomic_fetch_sub(&unfinished, done) == done && sleeping_callers) wake(&finished);
}

static void wait_for_job(unsigned seen) {
  uint64_t start = __rdtsc(), offered = start;
  for (uint64_t now = start; jobs_posted == seen && now - start < IDLE_SPIN; now = __rdtsc()) {
    _mm_pause();
    if (now - offered > YIELD_EVERY) {
      sched_yield();
      offered = now;
    }
  }
  if (jobs_posted != seen) return;
  pthread_mutex_lock(&lock);
  sleeping_workers++;
  while (jobs_posted == seen) pthread_cond_wait(&posted, &lock);
  sleeping_workers--;
  pthread_mutex_unlock(&lock);
}

// A piece is short. If the last takes long, its thread is not running, and sleeping frees this core for it.
static void wait_for_pieces(void) {
  for (uint64_t start = __rdtsc(); unfinished && __rdtsc() - start < FINISH_SPIN;) _mm_pause();
  if (!unfinished) return;
  pthread_mutex_lock(&lock);
  sleeping_callers++;
  while (unfinished) pthread_cond_wait(&finished, &lock);
  sleeping_callers--;
  pthread_mutex_unlock(&lock);
}

static void *work(void *index) {
  for (int thread = (int)(intptr_t)index;;) {
    unsigned seen = jobs_posted;
    if (thread < threads) take_pieces(thread);
    wait_for_job(seen);
  }
}

void lc_set_threads(int count) {
  static int started = 1;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  for (pthread_t thread; started < MIN(count, MAX_THREADS); started++)
    if (pthread_create(&thread, &attributes, work, (void *)(intptr_t)started)) break;
  pthread_attr_destroy(&attributes);
  threads = MAX(MIN(count, started), 1);
}

int thread_count(void) { return threads; }

void parallel_for(int pieces, Task task, const void *job) {
  uint64_t count = threads;
  if (pieces <= 1 || count == 1) {
    for (int piece = 0; piece < pieces; piece++) task(job, piece);
    return;
  }
  current_task = task;
  current_job = job;
  unfinished = pieces;
  for (uint64_t i = 0; i < count; i++) runs[i].span = pieces * (i + 1) / count << 32 | pieces * i / count;
  jobs_posted++;
  if (sleeping_workers) wake(&posted);
  take_pieces(0);
  wait_for_pieces();
}

void *workspace(size_t bytes) {
  static void *memory;
  static size_t size;
  if (!memory || bytes > size) {
    _mm_free(memory);
    memory = _mm_malloc(size = MAX(bytes, LINE), LINE);
  }
  return memory;
}
