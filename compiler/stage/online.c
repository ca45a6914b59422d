#include "compiler/stage/online.h"

static const Expr *maximum_in_exponential(const Expr *expr, const Expr *index) {
  if (expr->op != OP_EXP || expr->args[0]->op != OP_SUBTRACT) return NULL;
  const Expr *score = expr->args[0]->args[0], *top = expr->args[0]->args[1];
  bool matches =
      top->op == OP_MAXIMUM && reduction_index(top) == index && reduction_body(top) == score;
  return matches ? top : NULL;
}

// A value is free of the maximum, proportional to exp(-maximum), or neither.
static const char proportional, neither;

static const char *degree_of(const ExprMap *degrees, const Expr *expr) {
  const char *of[3] = {0};
  bool free = true;
  for (int i = 0; i < expr->count; i++) {
    const char *degree = map_get(degrees, expr->args[i]);
    free &= !degree;
    if (i < 3) of[i] = degree;
  }
  if (free) return NULL;
  const char *product = of[0] && of[1] ? &neither : of[0] ? of[0] : of[1];
  switch (expr->op) {
  case OP_NEGATE: return of[0];
  case OP_CAST: return type_is_float(expr->type) ? of[0] : &neither;
  case OP_MULTIPLY: return product;
  case OP_DIVIDE: return of[1] ? &neither : of[0];
  case OP_ADD:
  case OP_SUBTRACT: return of[0] == of[1] ? of[0] : &neither;
  case OP_FMA: return product == of[2] ? product : &neither;
  default: return &neither;
  }
}

const Expr *followed_maximum(Arena *arena, const Expr *sum) {
  if (sum->op != OP_SUM || sum->nesting < 2) return NULL;
  const Expr *body = reduction_body(sum), *top = NULL;
  ExprList outer = walk_all(arena, &body, 1, outside_reductions, NULL);
  FOR_EACH (node, outer)
    if (!top) top = maximum_in_exponential(*node, reduction_index(sum));
  if (!top) return NULL;

  ExprMap degrees = {.arena = arena};
  ExprList nodes = walk(arena, body);
  FOR_EACH (node, nodes) {
    const char *degree = *node == top ? &neither : degree_of(&degrees, *node);
    if (maximum_in_exponential(*node, reduction_index(sum)) == top) degree = &proportional;
    if (degree) map_put(&degrees, *node, degree);
  }
  return map_get(&degrees, body) == &proportional ? top : NULL;
}

const Expr *centring_sum(Arena *arena, const Expr *sum) {
  const Expr *square = reduction_body(sum), *index = reduction_index(sum);
  if (sum->op != OP_SUM || !type_is_float(sum->type) || square->op != OP_MULTIPLY ||
      square->args[0] != square->args[1] || square->args[0]->op != OP_SUBTRACT)
    return NULL;
  const Expr *x = square->args[0]->args[0], *centre = square->args[0]->args[1];
  if (centre->needs & index->uses) return NULL;
  ExprList nodes = walk_all(arena, &centre, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_SUM && reduction_index(*node) == index && reduction_body(*node) == x)
      return *node;
  }
  return NULL;
}
