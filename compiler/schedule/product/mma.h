// The schedule of contractions for mma.sync: see compiler/cuda/device/product_mma.cuh.
#ifndef TKC_SCHEDULE_PRODUCT_MMA_H
#define TKC_SCHEDULE_PRODUCT_MMA_H

#include "compiler/schedule/product/hooks.h"
#include "compiler/schedule/schedule.h"
#include "compiler/stage/access.h"

enum { MMA_VARIANTS = 3 };

typedef struct {
  int lengths[SIDES], warps[SIDES];
} MmaShape;

static inline int mma_threads(const MmaShape *shape) {
  return WARP * shape->warps[LEFT] * shape->warps[RIGHT];
}

// Sets the grid, and the fields that both skeletons on mma.sync take.
void share_among_warps(const Product *p, Tiled *t, const MmaShape *shape, int slots);

// Whether any tile suits it, which only segments can prevent.
bool fits_mma(const Product *p);

// Whether cp.async can bring the side's operands 16 bytes at a time, as far as their strides show.
bool suits_async_copy(const Product *p, int side);

// Sets the proposal's words and cost. Variant 0 is the likeliest to be fastest.
const MmaShape *propose_mma(const Product *p, int variant, Proposal *proposal);

Function lower_mma(const Product *p, const MmaShape *shape);

#endif
