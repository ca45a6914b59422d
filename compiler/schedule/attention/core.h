// Finds the two nested reductions that make a statement an attention, and the roles of its indices.
#ifndef TKC_SCHEDULE_ATTENTION_CORE_H
#define TKC_SCHEDULE_ATTENTION_CORE_H

#include "compiler/schedule/attention/attention.h"

// dot = scale * sum(query * key). Only `key` depends on the attention's key.
typedef struct {
  const Expr *dot, *query, *key;
  const Expr *scale; // null stands for 1
} Dot;

// The first in `expr` that depends on `key`, outside other reductions; else one with a null `dot`.
Dot find_dot(Ir *ir, const Expr *expr, const Expr *key);

typedef struct {
  const Expr *reduction; // over the keys
  Dot dot;
} Core;

// The one in the stage's first store that uses the most indices; else one with a null `reduction`.
Core find_core(Ir *ir, const Stage *stage);

// The stage with its indices in the attention's order, which is the same for every statement with
// this dot product. An axis that the keys take in groups is split, and so is a column that is too
// wide. Sets the attention's rows and column.
Stage order_axes(Ir *ir, const Stage *given, Attention *attention);

#endif
