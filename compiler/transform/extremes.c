#include "compiler/transform/extremes.h"

#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"

// The walk follows a DAG as if it were a tree.
enum { MOST_VISITS = 128, MOST_OPERANDS = MAX_RANK };

void region_add_whole(Region *region, const Expr *index) {
  region->levels |= index->uses;
  region->indices[index->as.number] =
      (Extremes){index_low(index), shifted(region->ir, index_end(index), -1)};
}

void region_add_block(Region *region, const Expr *index, int length) {
  Ir *ir = region->ir;
  const Expr *first = scaled(ir, divided(ir, index, length), length);
  region->levels |= index->uses;
  region->indices[index->as.number] = (Extremes){first, shifted(ir, first, length - 1)};
}

static Extremes of_any_value(Ir *ir, const Expr *expr) {
  if (expr->type == TYPE_BOOL) return (Extremes){ir_bool(ir, false), ir_bool(ir, true)};
  if (expr->type != TYPE_I64 || !is_moderate(expr)) return (Extremes){0};
  return (Extremes){ir_integer(ir, expr->range.low), ir_integer(ir, expr->range.high)};
}

static Extremes reversed(Extremes of) { return (Extremes){of.high, of.low}; }

// For an operation that never falls as either operand goes from its `low` to its `high`.
static Extremes of_ends(Ir *ir, Op op, Extremes a, Extremes b) {
  return (Extremes){simple(ir, op, a.low, b.low), simple(ir, op, a.high, b.high)};
}

static Extremes negated(Ir *ir, Extremes truth) {
  return (Extremes){simple(ir, OP_NOT, truth.high), simple(ir, OP_NOT, truth.low)};
}

static Extremes of_equality(Ir *ir, Extremes a, Extremes b) {
  return of_ends(ir, OP_AND, of_ends(ir, OP_LESS_EQUAL, reversed(a), b),
                 of_ends(ir, OP_LESS_EQUAL, reversed(b), a));
}

static Extremes of_logic(Ir *ir, const Expr *expr, Extremes a, Extremes b) {
  switch (expr->op) {
  case OP_NOT: return negated(ir, a);
  case OP_AND:
  case OP_OR: return of_ends(ir, expr->op, a, b);
  default: return of_any_value(ir, expr);
  }
}

static Extremes of_arithmetic(Ir *ir, const Expr *expr, Extremes a, Extremes b) {
  Op op = expr->op;
  bool cannot_wrap = is_moderate(expr) && is_moderate(a.low) && is_moderate(a.high) &&
                     is_moderate(b.low) && is_moderate(b.high);
  bool by_constant = is_constant(b.low) && b.low == b.high && cannot_wrap;
  switch (op) {
  case OP_MIN:
  case OP_MAX: return of_ends(ir, op, a, b);
  case OP_LESS:
  case OP_LESS_EQUAL: return of_ends(ir, op, reversed(a), b);
  case OP_GREATER:
  case OP_GREATER_EQUAL: return of_ends(ir, op, a, reversed(b));
  case OP_EQUAL: return of_equality(ir, a, b);
  case OP_NOT_EQUAL: return negated(ir, of_equality(ir, a, b));
  case OP_ADD:
  case OP_SUBTRACT:
    if (cannot_wrap) return of_ends(ir, op, a, op == OP_ADD ? b : reversed(b));
    break;
  case OP_MULTIPLY:
  case OP_FLOOR_DIVIDE:
    if (by_constant && b.low->range.low && range_fits(b.low->range, TYPE_I32))
      return of_ends(ir, op, b.low->range.low > 0 ? a : reversed(a), b);
    break;
  case OP_NEGATE:
  case OP_ABS: {
    if (!cannot_wrap) break;
    Extremes opposite = {scaled(ir, a.high, -1), scaled(ir, a.low, -1)};
    return op == OP_ABS ? of_ends(ir, OP_MAX, a, opposite) : opposite;
  }
  default: break;
  }
  return of_any_value(ir, expr);
}

static Extremes extremes_of(const Region *region, const Expr *expr, int *visits) {
  Ir *ir = region->ir;
  if (!(expr->uses & region->levels)) return (Extremes){expr, expr};
  if (expr->op == OP_INDEX) return region->indices[expr->as.number];
  if (expr->nesting || expr->count > MOST_OPERANDS || ++*visits > MOST_VISITS)
    return of_any_value(ir, expr);
  Extremes operands[MOST_OPERANDS] = {0};
  const Expr *lows[MOST_OPERANDS];
  bool is_fixed = true;
  for (int i = 0; i < expr->count; i++) {
    operands[i] = extremes_of(region, expr->args[i], visits);
    if (!(lows[i] = operands[i].low)) return of_any_value(ir, expr);
    is_fixed &= operands[i].low == operands[i].high;
  }
  if (is_fixed) {
    const Expr *value = simple_like(ir, expr, lows);
    return (Extremes){value, value};
  }
  Extremes a = operands[0], b = operands[expr->count > 1];
  Type type = expr->args[0]->type;
  if (type == TYPE_BOOL) return of_logic(ir, expr, a, b);
  return type == TYPE_I64 && expr->count <= 2 ? of_arithmetic(ir, expr, a, b)
                                              : of_any_value(ir, expr);
}

Extremes extremes_in(const Region *region, const Expr *expr) {
  int visits = 0;
  return extremes_of(region, expr, &visits);
}
