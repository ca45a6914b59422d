// Runs a kernel's grid on the host: one cluster at a time, its threads as fibers.
#ifndef TKC_SHIM_GRID_H
#define TKC_SHIM_GRID_H

#include "tests/shim/host.h"

enum { MOST_THREADS = 1024, LARGEST_CLUSTER = 8, DEFAULT_SHARED_LIMIT = 48 << 10 };

typedef struct {
  const ShimKernel *kernel;
  void **arguments;
  ShimDims blocks, threads;
  unsigned dynamic_bytes, shared_limit;
} Grid;

// Gives what went wrong, or null.
const char *grid_run(const Grid *launched);

#endif
