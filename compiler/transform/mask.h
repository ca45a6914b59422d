// Turns a mask on an index into bounds for it, so that a schedule can skip tiles or take them
// whole.
#ifndef TKC_TRANSFORM_MASK_H
#define TKC_TRANSFORM_MASK_H

#include "compiler/ir/expr.h"

// From `first` to below `end`. Neither depends on the index.
typedef struct {
  const Expr *first, *end;
} IndexBounds;

static inline IndexBounds index_bounds(const Expr *index) {
  return (IndexBounds){index_low(index), index_end(index)};
}

bool are_same_bounds(Ir *ir, IndexBounds a, IndexBounds b);

// Narrows `bounds` to where `condition` may be `wanted`. Gives the condition as it then stands
// within `bounds`.
const Expr *absorb_condition(Ir *ir, const Expr *condition, bool wanted, const Expr *index,
                             IndexBounds *bounds);

// Narrows `bounds` to leave out the points where `value` is masked with -inf, and gives it within.
const Expr *unmasked_value(Ir *ir, const Expr *value, const Expr *index, IndexBounds *bounds);

// If `expr` is `*rest` times or over a positive constant, the factor that this comes to; else 0.
double positive_factor(const Expr *expr, const Expr **rest);

#endif
