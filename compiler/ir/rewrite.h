// Rebuilds expressions through the simplifier, putting other values for indices and for chosen
// nodes. Each reduction's index moves to the lowest level that is free for it, so that equal
// reductions are one node however they were spelled.
#ifndef TKC_IR_REWRITE_H
#define TKC_IR_REWRITE_H

#include "compiler/ir/walk.h"

typedef struct Rewrite Rewrite;
struct Rewrite {
  Ir *ir;
  void *context;

  // Optional. `before` may give a node's result, so that its operands are not visited. `after` is
  // given the old node and its rewritten operands, and gives null for the usual result.
  const Expr *(*before)(Rewrite *self, const Expr *expr);
  const Expr *(*after)(Rewrite *self, const Expr *expr, const Expr *const *args);

  const Expr *images[MAX_LEVELS]; // null leaves an index where it is
  ExprMap done;
  bool has_settled;

  // Inside a reduction, the rewrite around it, which takes all that does not need this index. So a
  // hook meets each node in the outermost scope that can compute it.
  Rewrite *outer;
  Levels bound;
};

Rewrite *rewrite_create(Ir *ir);

// Null gives null.
const Expr *rewrite(Rewrite *self, const Expr *root);
const Expr *const *rewrite_each(Rewrite *self, const Expr *const *exprs, int count);

// Settles the result for one node. Set all images first.
void rewrite_as(Rewrite *self, const Expr *expr, const Expr *result);

const Expr *substitute(Ir *ir, const Expr *expr, const Expr *index, const Expr *value);

// With `values` for the indices at levels 0 to count - 1.
const Expr *substitute_all(Ir *ir, const Expr *expr, const Expr *const *values, int count);

#endif
