// The book-keeping behind every fake call: failures on demand, and who holds what.
#ifndef TKC_SHIM_CALLS_H
#define TKC_SHIM_CALLS_H

#include "tests/shim/shim.h"

#include <stddef.h>

enum {
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_IMAGE = 200,
  INVALID_CONTEXT = 201,
  NO_BINARY_FOR_GPU = 209,
  INVALID_HANDLE = 400,
  NOT_FOUND = 500,
  CONTEXT_IS_DESTROYED = 709,
  LAUNCH_FAILED = 719,
  NOT_SUPPORTED = 801,
  STREAM_CAPTURE_UNSUPPORTED = 900,
  INVALID_CLUSTER_SIZE = 912,
};

#define PASS_ON(call)                                                                              \
  do {                                                                                             \
    int passed_code = (call);                                                                      \
    if (passed_code) return passed_code;                                                           \
  } while (0)

// Counts a call, and gives the code that it is to fail with, or 0.
int shim_enter(const char *function);

// The same for a driver call that needs a current context.
int shim_enter_context(const char *function);

// The same for one that, like cuMemAlloc, is refused while a stream is captured.
int shim_enter_uncaptured(const char *function);

// The same for one that works in a stream.
int shim_enter_stream(const char *function, const void *stream);

// Zeroed memory that counts as live until it is released.
void *shim_acquire(ShimResource kind, size_t bytes);

// The whole of a call that releases `handle`.
int shim_release(const char *function, ShimResource kind, void *handle);

bool shim_holds(ShimResource kind, const void *handle);

// The value of the environment variable `name`, as a number.
int shim_setting(const char *name, int otherwise);

// Fills memory with what is NaN in every float type, and a large integer.
void shim_poison(void *memory, size_t bytes);

unsigned long long shim_current_context(void);
int shim_arch(void);
int shim_shared_limit(void);

// Whether kernels are built to name their undefined behaviour, and not just to trap.
bool shim_explains(void);

#endif
