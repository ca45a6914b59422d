// What a kernel is specialised on: all that is known of its arguments and of the GPU.
#ifndef TKC_IR_FACTS_H
#define TKC_IR_FACTS_H

#include "compiler/ir/expr.h"

typedef struct {
  bool known;
  int64_t value; // of a stride that is not known, a power of two that divides it
} Quantity;

typedef struct {
  bool contiguous; // row-major with no gaps, whatever the sizes; `strides` is then unused
  Quantity strides[MAX_RANK]; // in elements
  int alignment;              // of element 0 in bytes: a power of two from the element's size to 16
} TensorFacts;

enum { LARGEST_CLUSTER = 8 }; // of blocks, on every whole GPU that has clusters

typedef struct {
  int arch; // 80 for sm_80
  int multiprocessors;
  int shared_bytes;    // the most that one block may opt in to
  int largest_cluster; // from sm_90 on: LARGEST_CLUSTER, unless the context has no room for that
} Target;

typedef struct {
  const Quantity *sizes;      // one for each size of the kernel
  const TensorFacts *tensors; // one for each parameter; a scalar's is unused
  Target target;
  bool fast_math;
  int candidate; // which of the schedules' variants to take; 0 is the default
} Facts;

#endif
