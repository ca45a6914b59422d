// The least and the greatest that an integer or a bool may be over a region of the indices, as
// expressions. A schedule learns from them what a whole tile needs.
#ifndef TKC_TRANSFORM_EXTREMES_H
#define TKC_TRANSFORM_EXTREMES_H

#include "compiler/ir/expr.h"

// Both are included. They are null if nothing is known, which is never so for a bool.
typedef struct {
  const Expr *low, *high;
} Extremes;

// Start one as `Region region = {.ir = ir}`. An index that is not added keeps its one value.
typedef struct {
  Ir *ir;
  Levels levels;
  Extremes indices[MAX_LEVELS];
} Region;

void region_add_whole(Region *region, const Expr *index);

// The `length` values, from a multiple of that, among which the index is. It starts at 0.
void region_add_block(Region *region, const Expr *index, int length);

Extremes extremes_in(const Region *region, const Expr *expr);

#endif
