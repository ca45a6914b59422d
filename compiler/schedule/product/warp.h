// The schedule of contractions for mma.sync: see compiler/cuda/device/product_warp.cuh.
#ifndef TKC_SCHEDULE_PRODUCT_WARP_H
#define TKC_SCHEDULE_PRODUCT_WARP_H

#include "compiler/schedule/product/product.h"
#include "compiler/schedule/schedule.h"

enum { WARP_VARIANTS = 3 };

typedef struct {
  int lengths[SIDES], warps[SIDES];
} WarpShape;

// Sets the proposal's words and cost. Variant 0 is the likeliest to be fastest.
const WarpShape *propose_warps(const Product *p, int variant, Proposal *proposal);

Function lower_for_warps(const Product *p, const WarpShape *shape);

#endif
