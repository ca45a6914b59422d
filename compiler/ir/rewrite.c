#include "compiler/ir/rewrite.h"

#include "compiler/ir/combiner.h"
#include "compiler/ir/simplify.h"

Rewrite *rewrite_create(Ir *ir) {
  Rewrite *created = NEW(ir->arena, Rewrite);
  created->ir = ir;
  created->done.arena = ir->arena;
  return created;
}

void rewrite_as(Rewrite *self, const Expr *expr, const Expr *result) {
  map_put(&self->done, expr, result);
  self->has_settled = true;
}

static bool needs_an_image(const Rewrite *self, const Expr *expr) {
  for (Levels left = expr->needs; left; left &= left - 1)
    if (self->images[__builtin_ctzll(left)]) return true;
  return false;
}

// Gives the result if it needs no look at the operands.
static const Expr *settle(Rewrite *self, const Expr *expr) {
  const Expr *result = map_get(&self->done, expr);
  if (result) return result;
  if (self->outer && !(expr->needs & self->bound)) return rewrite(self->outer, expr);
  if (expr->op == OP_INDEX && self->images[expr->as.number]) return self->images[expr->as.number];
  return self->before ? self->before(self, expr) : NULL;
}

static const Expr *rebuild(Rewrite *self, const Expr *expr, const Expr *const *args) {
  const Expr *result = self->after ? self->after(self, expr, args) : NULL;
  if (result) return result;
  bool same = expr->count > 0 && !self->after;
  // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): a reduction has two operands
  for (int i = 0; i < expr->count; i++) same &= args[i] == expr->args[i];
  if (same || !expr->count) return expr;
  result = simple_like(self->ir, expr, args);
  return expr->op == OP_INDEX ? ir_name(result, expr->name) : result;
}

// `rank` is null unless the reduction has one.
static const Expr *of_one_term(Ir *ir, const Expr *reduction, const Expr *only, const Expr *rank) {
  if (!rank) return only;
  Value empty = combiner_empty(combiner_of(reduction->op), reduction->type);
  return simple(ir, OP_SELECT, simple(ir, OP_EQUAL, rank, ir_integer(ir, 0)), only,
                ir_constant(ir, reduction->type, empty));
}

static const Expr *rewrite_reduction(Rewrite *self, const Expr *expr) {
  Levels needed = 0;
  for (Levels left = expr->needs; left; left &= left - 1) {
    int level = __builtin_ctzll(left);
    needed |= self->images[level] ? self->images[level]->needs : level_bit(level);
  }
  const Expr *old = reduction_index(expr);
  const Expr *low = rewrite(self, index_low(old)), *end = rewrite(self, index_end(old));
  const Expr *index = ir_index(self->ir, levels_above(needed), low, end, old->name);
  bool once = is_integer(minus(self->ir, end, low), 1) && low->range.high < INT64_MAX;

  Rewrite inner = *self;
  inner.done = (ExprMap){.arena = self->ir->arena};
  inner.outer = self;
  inner.bound = old->uses;
  inner.images[old->as.number] = once ? low : index;
  const Expr *rank = is_ranked(expr) ? rewrite(self, rank_of(expr)) : NULL;
  const Expr *args[] = {index, rewrite(&inner, reduction_body(expr)), rank};
  if (once) return of_one_term(self->ir, expr, is_search(expr) ? low : args[1], rank);
  return rebuild(self, expr, args);
}

typedef struct {
  const Expr *expr;
  int next;
} RewriteFrame;

const Expr *rewrite(Rewrite *self, const Expr *root) {
  if (!root) return NULL;
  const Expr *known = map_get(&self->done, root);
  if (known) return known;
  Arena *arena = self->ir->arena;
  bool only_images = !self->before && !self->after && !self->has_settled;
  RewriteFrame shallow[32]; // most paths fit, and take nothing from the arena
  LIST(RewriteFrame) path = {shallow, 0, COUNT_OF(shallow)};
  PUSH(arena, path, (RewriteFrame){root, 0});
  while (path.count) {
    RewriteFrame *top = &path.items[path.count - 1];
    const Expr *expr = top->expr, *result = NULL;
    if (top->next == 0)
      result = only_images && !needs_an_image(self, expr) ? expr : settle(self, expr);
    if (!result && is_reduction(expr)) result = rewrite_reduction(self, expr);
    if (!result && top->next < expr->count) {
      const Expr *operand = expr->args[top->next++];
      if (!map_get(&self->done, operand)) PUSH(arena, path, (RewriteFrame){operand, 0});
      continue;
    }
    if (!result) {
      const Expr *args[MAX_RANK + 1];
      for (int i = 0; i < expr->count; i++) args[i] = map_get(&self->done, expr->args[i]);
      result = rebuild(self, expr, args);
    }
    map_put(&self->done, expr, result);
    path.count--;
  }
  return map_get(&self->done, root);
}

const Expr *const *rewrite_each(Rewrite *self, const Expr *const *exprs, int count) {
  const Expr **results = NEW_ARRAY(self->ir->arena, const Expr *, count);
  for (int i = 0; i < count; i++) results[i] = rewrite(self, exprs[i]);
  return results;
}

const Expr *substitute(Ir *ir, const Expr *expr, const Expr *index, const Expr *value) {
  Rewrite self = {.ir = ir, .done.arena = ir->arena};
  self.images[index->as.number] = value;
  return index == value ? expr : rewrite(&self, expr);
}

const Expr *substitute_all(Ir *ir, const Expr *expr, const Expr *const *values, int count) {
  Rewrite self = {.ir = ir, .done.arena = ir->arena};
  for (int i = 0; i < count; i++) self.images[i] = values[i];
  return rewrite(&self, expr);
}
