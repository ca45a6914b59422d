// The reference evaluator: what a checked kernel means, worked out on the host.
//
// Both calls only read the kernel, free what they allocate, and need no arena_run. `sizes` has one
// for each size of the kernel and `arguments` one for each parameter; the caller has checked that
// they agree. An access outside a tensor gives TK_ERROR_BOUNDS, with a message that marks it.
#ifndef TKC_EVAL_EVAL_H
#define TKC_EVAL_EVAL_H

#include "compiler/ir/kernel.h"

typedef struct {
  Value scalar;              // of a scalar, already cast to its type
  void *data;                // element 0 of a tensor
  int64_t strides[MAX_RANK]; // in elements
} HostArgument;

typedef struct {
  bool (*is_wanted)(void *context); // may be null; true gives TK_ERROR_INTERRUPTED
  void *context;
} Interrupt;

// Writes every output and inout. A failure leaves the inouts as they were.
tk_status evaluate_kernel(const Kernel *kernel, const int64_t *sizes, const HostArgument *arguments,
                          Interrupt interrupt);

typedef struct {
  int parameter;    // an output or inout
  int64_t position; // in row-major order, whatever the strides
  Value value;      // the answer, as value_load would give it
} Sample;

// Works out only the chosen elements and the updates, and finds only their bounds errors. It
// writes to no argument: an inout holds its values from before the kernel, and an output needs no
// data. Samples that are close together share work, so give them in order.
tk_status evaluate_samples(const Kernel *kernel, const int64_t *sizes,
                           const HostArgument *arguments, Sample *samples, int64_t count,
                           uint64_t dither, Interrupt interrupt);

#endif
