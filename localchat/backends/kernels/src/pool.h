// The threads, and the memory that they share.
#pragma once

#include "kernels.h"

typedef void (*Task)(const void *job, int piece);

// Runs task(job, piece) for each piece, on this thread and on those of the others that have a core.
void parallel_for(int pieces, Task task, const void *job);
int thread_count(void);
// At least `bytes`, aligned to a cache line and valid until the next call. NULL if memory has run out.
void *workspace(size_t bytes);
