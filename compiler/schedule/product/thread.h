// The schedule of contractions without tensor cores: see compiler/cuda/device/product_thread.cuh.
#ifndef TKC_SCHEDULE_PRODUCT_THREAD_H
#define TKC_SCHEDULE_PRODUCT_THREAD_H

#include "compiler/schedule/product/product.h"
#include "compiler/schedule/schedule.h"

typedef struct {
  int lengths[SIDES], own[SIDES]; // of a block's tile, and of a thread's share
  int depth, unrolled;            // terms in a step, and steps in a turn of the loop
} ThreadShape;

// Whether the operands and the results of the smallest tile fit a block.
bool fits_threads(const Product *p);

enum { THREAD_VARIANTS = 4 };

// Sets the proposal's words and cost.
const ThreadShape *propose_threads(const Product *p, int variant, Proposal *proposal);

Function lower_for_threads(const Product *p, const ThreadShape *shape);

#endif
