#include "compiler/ir/formula.h"

#include "compiler/ir/walk.h"

// A formula repeats what the expression shares, so it could be far longer.
enum { MAX_STEPS = 1 << 20 };

typedef struct {
  const Expr *expr;
  bool entered;
} FormulaVisit;

static FormulaStep step_of(Arena *arena, const Expr *expr) {
  switch (expr->op) {
  case OP_CONSTANT: return (FormulaStep){FORMULA_CONSTANT, 0, expr->as.value.integer};
  case OP_SIZE: return (FormulaStep){FORMULA_SIZE, 0, expr->as.number};
  case OP_GIVEN: return (FormulaStep){FORMULA_PASS, 0, expr->as.given->depth};
  case OP_SCALAR: {
    FormulaOp op = expr->type == TYPE_I64   ? FORMULA_I64
                   : expr->type == TYPE_U32 ? FORMULA_U32
                                            : FORMULA_I32;
    return (FormulaStep){op, 0, expr->as.number};
  }
  case OP_STRIDE:
    return (FormulaStep){FORMULA_STRIDE, expr->as.stride.dimension, expr->as.stride.parameter};
  case OP_ADD: return (FormulaStep){.op = FORMULA_ADD};
  case OP_NEGATE:
  case OP_SUBTRACT: return (FormulaStep){.op = FORMULA_SUBTRACT};
  case OP_MULTIPLY: return (FormulaStep){.op = FORMULA_MULTIPLY};
  case OP_FLOOR_DIVIDE: return (FormulaStep){.op = FORMULA_DIVIDE};
  case OP_MODULO: return (FormulaStep){.op = FORMULA_MODULO};
  case OP_MIN: return (FormulaStep){.op = FORMULA_MIN};
  case OP_MAX: return (FormulaStep){.op = FORMULA_MAX};
  default:
    arena_abandon(arena, fail(TK_ERROR_INTERNAL, "a launch cannot work out `%s`",
                              op_info[expr->op].spelling));
  }
}

static bool is_a_step(const Expr *expr) {
  if (!type_is_integer(expr->type)) return false;
  if (expr->op == OP_CAST) return expr->as.target == TYPE_I64;
  if (op_info[expr->op].form == FORM_ARITHMETIC) return expr->type != TYPE_U32;
  return !expr->count ? expr->op != OP_READ : expr->op == OP_MIN || expr->op == OP_MAX;
}

bool has_formula(Arena *arena, const Expr *expr) {
  ExprList nodes = walk(arena, expr);
  FOR_EACH (node, nodes)
    if (!is_a_step(*node)) return false;
  return true;
}

static const FormulaStep wrapping_to_i32[] = {
    {FORMULA_CONSTANT, 0, INT64_C(1) << 31}, {.op = FORMULA_ADD},
    {FORMULA_CONSTANT, 0, INT64_C(1) << 32}, {.op = FORMULA_MODULO},
    {FORMULA_CONSTANT, 0, INT64_C(1) << 31}, {.op = FORMULA_SUBTRACT},
};

Formula formula_of(Arena *arena, const Expr *expr) {
  static const Expr zero = {.op = OP_CONSTANT, .type = TYPE_I64};
  LIST(FormulaStep) steps = {0};
  LIST(FormulaVisit) pending = {0};
  int depth = 0;
  PUSH(arena, pending, (FormulaVisit){expr, false});
  while (pending.count) {
    FormulaVisit visit = pending.items[--pending.count];
    if (visit.expr->op == OP_GIVEN && visit.expr->as.given->formula)
      visit.expr = visit.expr->as.given->formula;
    while (visit.expr->op == OP_CAST) visit.expr = visit.expr->args[0];
    FormulaStep step = step_of(arena, visit.expr);
    if (visit.expr->count && !visit.entered) {
      PUSH(arena, pending, (FormulaVisit){visit.expr, true});
      for (int i = visit.expr->count; i--;)
        PUSH(arena, pending, (FormulaVisit){visit.expr->args[i], false});
      if (visit.expr->op == OP_NEGATE) PUSH(arena, pending, (FormulaVisit){&zero, false});
      continue;
    }
    PUSH(arena, steps, step);
    for (int i = 0; visit.entered && visit.expr->type == TYPE_I32 && i < COUNT_OF(wrapping_to_i32);
         i++)
      PUSH(arena, steps, wrapping_to_i32[i]);
    depth += visit.entered ? -1 : 1;
    if (depth >= MAX_FORMULA_DEPTH || steps.count > MAX_STEPS)
      arena_abandon(arena, fail(TK_ERROR_PROGRAM, "a size expression is too long or too deep"));
  }
  return (Formula){steps.items, steps.count};
}
