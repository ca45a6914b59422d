// The schedule of contractions without tensor cores: see compiler/cuda/device/product_thread.cuh.
#ifndef TKC_PRODUCT_THREAD_H
#define TKC_PRODUCT_THREAD_H

#include "compiler/loop/statement.h"
#include "compiler/product/product.h"

enum { THREAD_VARIANTS = 4 };

// Whether the operands and the results of the smallest tile fit a block.
bool fits_threads(const Product *p);

// Variant 0 is the likeliest to be fastest.
Function lower_for_threads(const Product *p, int variant, const char **name);

#endif
