// The indices that an expression runs over, as a list in the order of their levels, and the way to
// move it to other indices.
#ifndef TKC_GRADIENT_SCOPE_H
#define TKC_GRADIENT_SCOPE_H

#include "compiler/ir/kernel.h"
#include "compiler/ir/rewrite.h"

// Those that `expr` needs.
ExprList scope_of(Arena *arena, const Expr *expr);

// One for each dimension, at levels 0, 1, ...
ExprList tensor_axes(Ir *ir, const Tensor *tensor);

// The read of a tensor at its own axes.
const Expr *element_of(Ir *ir, const Tensor *tensor);

// Whether the index runs from 0 to a size, as a let's must.
bool is_axis(Arena *arena, const Expr *index);

bool has_bounds_from_data(Arena *arena, const Expr *index);

// Whether `value` lies in the range of `index`, whose bounds go through `with` first.
const Expr *lies_within(Rewrite *with, const Expr *index, const Expr *value);

// Whether `inner` is `outer` or stands in it. Null is the whole kernel.
static inline bool lies_in_loop(const ForLoop *inner, const ForLoop *outer) {
  while (inner && inner != outer) inner = inner->outer;
  return inner == outer;
}

// Gives old indices new ones, at consecutive levels from `next`.
typedef struct {
  Rewrite *rewrite;
  ExprList indices;
  int next;
} Rebinding;

Rebinding rebinding_from(Ir *ir, int level);
const Expr *bind_fresh(Rebinding *to, const Expr *low, const Expr *end, const char *name);
const Expr *rebind(Rebinding *to, const Expr *index);

// The same for an index whose bounds were evaluated only where `guard` allowed it. Bounds that read
// keep that protection.
const Expr *rebind_under(Rebinding *to, const Expr *index, const Expr *guard);

#endif
