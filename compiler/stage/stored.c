#include "compiler/stage/stored.h"

#include "compiler/ir/outline.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/stage.h"

enum { MOST_COMPARED = 16 }; // values with one key

Stored *stored_create(Ir *ir) {
  Stored *stored = NEW(ir->arena, Stored);
  *stored = (Stored){ir, .keys.arena = ir->arena, .latest.arena = ir->arena};
  return stored;
}

static bool is_subscript(const Expr *expr) { return expr->type == TYPE_I64 && !is_reduction(expr); }

static bool lacks_a_key(const Expr *expr, const void *stored) {
  return !is_subscript(expr) && !map_get(&((const Stored *)stored)->keys, expr);
}

static const Expr *key_of(Stored *stored, const Expr *value) {
  Ir *ir = stored->ir;
  ExprList nodes = walk_all(ir->arena, &value, 1, lacks_a_key, stored);
  FOR_EACH (node, nodes) {
    if (map_get(&stored->keys, *node)) continue;
    // A read counts by its tensor alone, even where its subscripts read others.
    Expr bare = {OP_READ, (*node)->type, .as = (*node)->as};
    const Expr *key = is_subscript(*node) && (*node)->op != OP_READ
                          ? ir_integer(ir, 0)
                          : outline_hash(ir, &stored->keys, (*node)->op == OP_READ ? &bare : *node);
    map_put(&stored->keys, *node, key);
  }
  return map_get(&stored->keys, value);
}

static const StoredValue *latest_like(Stored *stored, const Expr *value) {
  return stored->log.count ? map_get(&stored->latest, key_of(stored, value)) : NULL;
}

void stored_add(Stored *stored, const Tensor *tensor, bool is_filled) {
  const Expr *key = key_of(stored, tensor->value);
  StoredValue *added = NEW(stored->ir->arena, StoredValue);
  *added = (StoredValue){tensor, is_filled, key, map_get(&stored->latest, key)};
  map_put(&stored->latest, key, added);
  PUSH(stored->ir->arena, stored->log, added);
}

bool stored_is_pending(Stored *stored, const Tensor *tensor) {
  if (tensor->buffer->parameter >= 0 || !tensor->value) return false;
  for (const StoredValue *it = latest_like(stored, tensor->value); it; it = it->earlier)
    if (it->tensor == tensor) return !it->is_filled;
  return false;
}

StoredValues stored_undo(Stored *stored, int count) {
  StoredValues undone = {0};
  for (int i = count; i < stored->log.count; i++)
    PUSH(stored->ir->arena, undone, stored->log.items[i]);
  while (stored->log.count > count) {
    const StoredValue *last = stored->log.items[--stored->log.count];
    map_put(&stored->latest, last->key, last->earlier);
  }
  return undone;
}

const Tensor *stored_tensor(Stored *stored, const Expr *value, int rank) {
  const StoredValue *it = latest_like(stored, value);
  for (int left = MOST_COMPARED; it && left; it = it->earlier, left--) {
    const Tensor *tensor = it->tensor;
    if (tensor->value == value && tensor->rank == rank && __builtin_popcountll(value->uses) == rank)
      return tensor;
  }
  return NULL;
}

bool stored_may_hold(Stored *stored, const Expr *expr) {
  const StoredValue *it = latest_like(stored, expr);
  for (int left = MOST_COMPARED; it && left; it = it->earlier, left--)
    if (it->is_filled) return true;
  return false;
}

typedef struct {
  const Expr *pattern, *expr;
  Levels bound; // by the pattern's reductions around it
} Pair;

// Guesses which subscript stands for each of the tensor's indices, by walking both values in step.
static void match_indices(Ir *ir, const Tensor *tensor, const Expr *expr, const Expr **subscripts) {
  ExprMap seen = {.arena = ir->arena};
  LIST(Pair) pending = {0};
  PUSH(ir->arena, pending, (Pair){tensor->value, expr, 0});
  while (pending.count) {
    Pair pair = pending.items[--pending.count];
    const Expr *pattern = pair.pattern;
    if (!(pattern->uses & ~pair.bound) || map_get(&seen, pattern)) continue;
    map_put(&seen, pattern, pattern);
    if (pattern->op == OP_INDEX) {
      if (!subscripts[pattern->as.number]) subscripts[pattern->as.number] = pair.expr;
    } else if (pattern->op == pair.expr->op && pattern->count == pair.expr->count) {
      if (is_reduction(pattern)) pair.bound |= reduction_index(pattern)->uses;
      for (int i = is_reduction(pattern); i < pattern->count; i++)
        PUSH(ir->arena, pending, (Pair){pattern->args[i], pair.expr->args[i], pair.bound});
    }
  }
}

static const Expr *read_as(Ir *ir, const Tensor *tensor, const Expr *expr) {
  const Expr *subscripts[MAX_LEVELS] = {0};
  match_indices(ir, tensor, expr, subscripts);
  for (int i = 0; i < tensor->rank; i++)
    if (!subscripts[i] || subscripts[i]->type != TYPE_I64 || subscripts[i]->needs & ~expr->needs)
      return NULL;
  bool fits = is_integer(tensor_holds(ir, tensor, subscripts), 1) &&
              substitute_all(ir, tensor->value, subscripts, tensor->rank) == expr;
  return fits ? ir_read(ir, tensor, subscripts) : NULL;
}

const Expr *stored_read(Stored *stored, const Expr *expr) {
  const Expr *read = NULL;
  const StoredValue *it = latest_like(stored, expr);
  for (int left = MOST_COMPARED; it && left && !read; it = it->earlier, left--)
    if (it->is_filled) read = read_as(stored->ir, it->tensor, expr);
  return read;
}
