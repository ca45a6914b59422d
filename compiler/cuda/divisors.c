#include "compiler/cuda/divisors.h"

#include "compiler/ir/formula.h"
#include "compiler/ir/range.h"
#include "compiler/ir/rewrite.h"
#include "runtime/base/text.h"

enum { MOST_INVERSES = 32, MOST_NODES = 32 }; // they are worked out at every launch

static const int64_t INVERSE_OF_ONE = (INT64_C(1) << 62) - 1; // as tk::quotient_by takes it

static const Expr *value_of_constant(Rewrite *self, const Expr *expr) {
  if (expr->op != OP_LOCAL) return op_info[expr->op].form == FORM_SPECIAL ? expr : NULL;
  const Expr *value = map_get(self->context, expr);
  return value ? rewrite(self, value) : expr;
}

static bool may_wrap(const Expr *expr) {
  Op op = expr->op;
  return (op == OP_ADD || op == OP_SUBTRACT || op == OP_MULTIPLY || op == OP_NEGATE) &&
         range_may_wrap(expr);
}

// The host's arithmetic does not wrap, as the kernel's does.
static bool follows_from_sizes(Arena *arena, const Expr *expr) {
  ExprList nodes = walk(arena, expr);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_LOCAL || (*node)->type != TYPE_I64 || may_wrap(*node)) return false;
  return nodes.count <= MOST_NODES && !is_constant(expr) && has_formula(arena, expr);
}

// The CUDA compiler itself shares a reciprocal among the divisions that it can do in 32 bits.
static bool is_wide_division(const Expr *expr) {
  if ((expr->op != OP_FLOOR_DIVIDE && expr->op != OP_MODULO) || expr->type != TYPE_I64)
    return false;
  const Expr *divisor = expr->args[1];
  return range_within(divisor->range, 0, INVERSE_OF_ONE) && !is_constant(divisor) &&
         (divisor->op != OP_LOCAL || divisor->as.local->wide ||
          !range_fits(expr->args[0]->range, TYPE_I32));
}

static const Expr *inverse_of(Ir *ir, const Kernel *kernel, const Expr *divisor) {
  const char *name = divisor->op == OP_SIZE
                         ? JOIN(ir->arena, kernel->sizes.items[divisor->as.number], "_inverse")
                         : "inverse";
  const Expr *formula = ir_op(ir, OP_FLOOR_DIVIDE, ir_integer(ir, INVERSE_OF_ONE), divisor);
  return ir_given(ir, (Given){name, {0, INVERSE_OF_ONE}, .formula = formula});
}

ExprMap invert_divisors(Ir *ir, const Kernel *kernel, ExprList nodes, const ExprMap *constants) {
  ExprMap inverses = {.arena = ir->arena}, of_formulas = {.arena = ir->arena};
  Rewrite inlining = {ir, (void *)constants, value_of_constant, .done.arena = ir->arena};
  int count = 0;
  FOR_EACH (node, nodes) {
    if (!is_wide_division(*node)) continue;
    const Expr *divisor = (*node)->args[1], *formula = rewrite(&inlining, divisor);
    if (!map_get(&of_formulas, formula)) {
      if (count == MOST_INVERSES || !follows_from_sizes(ir->arena, formula)) continue;
      map_put(&of_formulas, formula, inverse_of(ir, kernel, formula));
      count++;
    }
    map_put(&inverses, divisor, map_get(&of_formulas, formula));
  }
  return inverses;
}
