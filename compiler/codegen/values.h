// How every schedule turns a stage's values into code: reads become guarded loads, and some
// arithmetic takes a quicker form. These are for the hooks of the rewrite that gives the indices
// their values.
#ifndef TKC_CODEGEN_VALUES_H
#define TKC_CODEGEN_VALUES_H

#include "compiler/ir/rewrite.h"

// The load for `read`, which gives 0 outside its tensor. Its bounds are proved before the rewrite,
// while the subscripts are in the stage's own indices. `inside`, which is not rewritten, is a
// further condition for it, or null.
const Expr *lower_read(Rewrite *self, const Expr *read, const Expr *inside);

// A `before` hook for conversions of bit fields and for divisors that many points share.
const Expr *lower_arithmetic(Rewrite *self, const Expr *expr);

// The same in a skeleton's hook, where nothing is hoisted by hand. An approximate division stays:
// it is a product with a quick reciprocal, which the CUDA compiler shares between the calls.
static inline const Expr *lower_arithmetic_in_hook(Rewrite *self, const Expr *expr) {
  return expr->op == OP_DIVIDE && expr->as.approximate ? NULL : lower_arithmetic(self, expr);
}

#endif
