// The schedule of contractions for mma.sync: see compiler/cuda/device/product_mma.cuh.
#ifndef TKC_SCHEDULE_PRODUCT_MMA_H
#define TKC_SCHEDULE_PRODUCT_MMA_H

#include "compiler/schedule/product/product.h"
#include "compiler/schedule/schedule.h"

enum { MMA_VARIANTS = 3 };

typedef struct {
  int lengths[SIDES], warps[SIDES];
} MmaShape;

// Sets the proposal's words and cost. Variant 0 is the likeliest to be fastest.
const MmaShape *propose_mma(const Product *p, int variant, Proposal *proposal);

Function lower_mma(const Product *p, const MmaShape *shape);

#endif
