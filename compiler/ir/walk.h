// Tables keyed by node, and walks whose stack does not grow with a chain's length.
#ifndef TKC_IR_WALK_H
#define TKC_IR_WALK_H

#include "compiler/ir/expr.h"

// Start one as `ExprMap map = {.arena = arena}`. A missing key gives null.
typedef struct {
  Arena *arena;
  struct ExprMapEntry *entries;
  int count, capacity;
} ExprMap;

const void *map_get(const ExprMap *map, const Expr *key);
void map_put(ExprMap *map, const Expr *key, const void *value);

// Whether a walk goes into the operands of `expr`.
typedef bool Enter(const Expr *expr, const void *context);

// Each node under the roots once, operands first. The walk reaches the bounds of an index only
// through the reduction that binds it. A null `enter` enters everything; null roots are skipped.
ExprList walk_all(Arena *arena, const Expr *const *roots, int count, Enter *enter,
                  const void *context);

static inline ExprList walk(Arena *arena, const Expr *root) {
  return walk_all(arena, &root, 1, NULL, NULL);
}

// An Enter that lists reductions but not what is in them.
bool outside_reductions(const Expr *expr, const void *context);

bool list_holds(const ExprList *list, const Expr *expr);
bool are_same_lists(ExprList a, ExprList b);

#endif
