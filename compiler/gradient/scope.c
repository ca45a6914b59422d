#include "compiler/gradient/scope.h"

#include "compiler/gradient/algebra.h"

static const Expr *free_index(const Expr *expr, int level) {
  while (expr && (expr->op != OP_INDEX || expr->as.number != level)) {
    // The oldest operand is the shortest way down a long chain.
    const Expr *oldest = NULL;
    for (int i = 0; i < expr->count; i++)
      if (expr->args[i]->needs & level_bit(level) && (!oldest || expr->args[i]->id < oldest->id))
        oldest = expr->args[i];
    expr = oldest;
  }
  return expr;
}

ExprList scope_of(Arena *arena, const Expr *expr) {
  ExprList scope = {0};
  for (Levels left = expr->needs; left; left &= left - 1)
    PUSH(arena, scope, free_index(expr, __builtin_ctzll(left)));
  return scope;
}

ExprList tensor_axes(Ir *ir, const Tensor *tensor) {
  ExprList axes = {0};
  for (int d = 0; d < tensor->rank; d++)
    PUSH(ir->arena, axes, ir_index(ir, d, ir_integer(ir, 0), tensor->shape[d], NULL));
  return axes;
}

const Expr *element_of(Ir *ir, const Tensor *tensor) {
  return ir_read(ir, tensor, tensor_axes(ir, tensor).items);
}

bool is_axis(Arena *arena, const Expr *index) {
  return is_integer(index_low(index), 0) && is_size_expression(arena, index_end(index));
}

bool has_bounds_from_data(Arena *arena, const Expr *index) {
  return has_read(arena, index_low(index)) || has_read(arena, index_end(index));
}

const Expr *lies_within(Rewrite *with, const Expr *index, const Expr *value) {
  Ir *ir = with->ir;
  const Expr *from_low = simple(ir, OP_LESS_EQUAL, rewrite(with, index_low(index)), value);
  const Expr *before_end = below(ir, value, rewrite(with, index_end(index)));
  return both(ir, balanced(ir, from_low), balanced(ir, before_end));
}

Rebinding rebinding_from(Ir *ir, int level) {
  return (Rebinding){rewrite_create(ir), .next = level};
}

const Expr *bind_fresh(Rebinding *to, const Expr *low, const Expr *end, const char *name) {
  Ir *ir = to->rewrite->ir;
  const Expr *index = ir_index(ir, to->next++, low, end, name);
  PUSH(ir->arena, to->indices, index);
  return index;
}

const Expr *rebind(Rebinding *to, const Expr *index) { return rebind_under(to, index, NULL); }

const Expr *rebind_under(Rebinding *to, const Expr *index, const Expr *guard) {
  Ir *ir = to->rewrite->ir;
  const Expr *low = index_low(index), *end = index_end(index);
  if (guard && has_bounds_from_data(ir->arena, index)) {
    ExprList conjuncts = conjuncts_of(ir->arena, guard);
    const Expr *reached = ir_bool(ir, true);
    for (int i = 0; i < conjuncts.count && conjuncts.items[i]->needs < index->uses; i++)
      reached = both(ir, reached, conjuncts.items[i]);
    low = simple(ir, OP_SELECT, reached, low, ir_integer(ir, 0));
    end = simple(ir, OP_SELECT, reached, end, ir_integer(ir, 0));
  }
  return to->rewrite->images[index->as.number] =
             bind_fresh(to, rewrite(to->rewrite, low), rewrite(to->rewrite, end), index->name);
}
