// The schedule of contractions for mma.sync: see compiler/cuda/device/product_warp.cuh.
#ifndef TKC_PRODUCT_WARP_H
#define TKC_PRODUCT_WARP_H

#include "compiler/loop/statement.h"
#include "compiler/product/product.h"

enum { WARP_VARIANTS = 3 };

// Variant 0 is the likeliest to be fastest.
Function lower_for_warps(const Product *p, int variant, const char **name);

#endif
