// Turns masks on a key into bounds for it, so that tiles can be skipped or taken whole.
#ifndef TKC_SCHEDULE_ATTENTION_MASK_H
#define TKC_SCHEDULE_ATTENTION_MASK_H

#include "compiler/ir/expr.h"

// From `first` to below `end`. Neither depends on the key.
typedef struct {
  const Expr *first, *end;
} IndexBounds;

static inline IndexBounds index_bounds(const Expr *index) {
  return (IndexBounds){index_low(index), index_end(index)};
}

bool are_same_keys(Ir *ir, IndexBounds a, IndexBounds b);

// Narrows `keys` by what bounds can say of `condition` being `wanted`. Gives the condition as it
// then stands within `keys`.
const Expr *absorb_condition(Ir *ir, const Expr *condition, bool wanted, const Expr *key,
                             IndexBounds *keys);

// Narrows `keys` to leave out those whose score is masked with -inf, and gives the score within.
const Expr *unmasked_score(Ir *ir, const Expr *score, const Expr *key, IndexBounds *keys);

// If `expr` is `*rest` times or over a positive constant, the factor that this comes to; else 0.
double positive_factor(const Expr *expr, const Expr **rest);

static inline bool is_real(const Expr *expr, double value) {
  return is_constant(expr) && type_is_float(expr->type) && expr->as.value.real == value;
}

#endif
