// The schedule of contractions without tensor cores: see compiler/cuda/device/product_thread.cuh.
#ifndef TKC_PRODUCT_THREAD_H
#define TKC_PRODUCT_THREAD_H

#include "compiler/loop/statement.h"
#include "compiler/product/product.h"

typedef struct {
  int lengths[SIDES], own[SIDES]; // of a block's tile, and of a thread's share
  int depth, unrolled;            // terms in a step, and steps in a turn of the loop
} ThreadShape;

// Whether the operands and the results of the smallest tile fit a block.
bool fits_threads(const Product *p);

const ThreadShape *thread_shape(const Product *p);

Function lower_for_threads(const Product *p, const ThreadShape *shape, const char **name);

#endif
