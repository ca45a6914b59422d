#include "compiler/transform/mask.h"

#include "compiler/ir/prove.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"

#include <math.h>

// These walks follow a DAG as if it were a tree.
enum { DEEPEST = 8 };

typedef struct {
  Ir *ir;
  const Expr *index;
} Masking;

static bool are_equal(Ir *ir, const Expr *a, const Expr *b) {
  return a == b || (prove_ordered(ir, a, 0, b) && prove_ordered(ir, b, 0, a));
}

bool are_same_bounds(Ir *ir, IndexBounds a, IndexBounds b) {
  return are_equal(ir, a.first, b.first) && are_equal(ir, a.end, b.end);
}

// Within this file, a null bound leaves its side open.
static void intersect(Ir *ir, IndexBounds *bounds, IndexBounds with) {
  if (with.first)
    bounds->first = bounds->first ? simple(ir, OP_MAX, bounds->first, with.first) : with.first;
  if (with.end) bounds->end = bounds->end ? simple(ir, OP_MIN, bounds->end, with.end) : with.end;
}

static bool bound_by_gap(Masking m, const Linear *gap, IndexBounds *bounds, int depth);

static bool bound_by_order(Masking m, const Expr *low, int margin, const Expr *high,
                           IndexBounds *bounds, int depth) {
  Linear gap;
  return is_moderate(low) && is_moderate(high) && gap_between(low, margin, high, &gap) &&
         bound_by_gap(m, &gap, bounds, depth + 1);
}

// For atom < limit if `above`, and otherwise for atom >= limit.
static bool bound_atom(Masking m, const Expr *atom, const Expr *limit, bool above,
                       IndexBounds *bounds, int depth) {
  if (atom == m.index) {
    intersect(m.ir, bounds, above ? (IndexBounds){NULL, limit} : (IndexBounds){limit, NULL});
    return true;
  }
  if (atom->type != TYPE_I64) return false;
  if (atom->op == OP_ABS && above)
    return bound_by_order(m, atom->args[0], 1, limit, bounds, depth) &&
           bound_by_order(m, scaled(m.ir, atom->args[0], -1), 1, limit, bounds, depth);
  if (atom->op != OP_FLOOR_DIVIDE || !is_constant(atom->args[1]) || atom->args[1]->range.low < 1)
    return false;
  limit = times(m.ir, limit, atom->args[1]);
  return above ? bound_by_order(m, atom->args[0], 1, limit, bounds, depth)
               : bound_by_order(m, limit, 0, atom->args[0], bounds, depth);
}

// For gap >= 0.
static bool bound_by_gap(Masking m, const Linear *gap, IndexBounds *bounds, int depth) {
  const Term *own_term = NULL;
  for (int i = 0; i < gap->count; i++) {
    if (!(gap->terms[i].atom->uses & m.index->uses)) continue;
    if (own_term) return false;
    own_term = &gap->terms[i];
  }
  if (!own_term || depth > DEEPEST || own_term->factor == INT64_MIN) return false;
  bool above = own_term->factor < 0;
  int64_t size = above ? -own_term->factor : own_term->factor;
  Linear limit = {.constant = above ? size : size - 1};
  Range range;
  if (!linear_add(&limit, gap, above ? 1 : -1) || !linear_add_atom(&limit, own_term->atom, size) ||
      !linear_range(&limit, &range))
    return false;
  return bound_atom(m, own_term->atom, divided(m.ir, linear_expr(m.ir, &limit), size), above,
                    bounds, depth);
}

// Whether `condition` being `wanted` means that both its operands are.
static bool needs_both(const Expr *condition, bool wanted) {
  Op op = condition->op;
  return wanted ? op == OP_AND || op == OP_BIT_AND : op == OP_OR || op == OP_BIT_OR;
}

// False unless the condition says exactly that the index lies in an interval.
static bool bound_exactly(Masking m, const Expr *condition, bool wanted, IndexBounds *bounds,
                          int depth) {
  const Expr *const *args = condition->args;
  if (depth > DEEPEST) return false;
  if (condition->op == OP_NOT) return bound_exactly(m, args[0], !wanted, bounds, depth + 1);
  if (condition->op == (wanted ? OP_EQUAL : OP_NOT_EQUAL) && args[0]->type == TYPE_I64)
    return bound_by_order(m, args[0], 0, args[1], bounds, depth) &&
           bound_by_order(m, args[1], 0, args[0], bounds, depth);
  if (needs_both(condition, !wanted)) {
    IndexBounds a = {0}, b = {0};
    if (!bound_exactly(m, args[0], wanted, &a, depth + 1) ||
        !bound_exactly(m, args[1], wanted, &b, depth + 1))
      return false;
    if (!a.first && !b.first) bounds->end = simple(m.ir, OP_MAX, a.end, b.end);
    if (!a.end && !b.end) bounds->first = simple(m.ir, OP_MIN, a.first, b.first);
    return bounds->first || bounds->end;
  }
  Linear gap;
  return gap_of_comparison(condition, wanted, &gap) && bound_by_gap(m, &gap, bounds, depth);
}

static const Expr *absorb(Masking m, const Expr *condition, bool wanted, IndexBounds *bounds,
                          int depth) {
  const Expr *const *args = condition->args;
  if (depth > DEEPEST) return condition;
  if (needs_both(condition, wanted)) {
    const Expr *first = absorb(m, args[0], wanted, bounds, depth + 1);
    return simple(m.ir, wanted ? OP_AND : OP_OR, first,
                  absorb(m, args[1], wanted, bounds, depth + 1));
  }
  IndexBounds own = {0};
  if (!bound_exactly(m, condition, wanted, &own, depth)) return condition;
  intersect(m.ir, bounds, own);
  return ir_bool(m.ir, wanted);
}

const Expr *absorb_condition(Ir *ir, const Expr *condition, bool wanted, const Expr *index,
                             IndexBounds *bounds) {
  return absorb((Masking){ir, index}, condition, wanted, bounds, 0);
}

double positive_factor(const Expr *expr, const Expr **rest) {
  int sides = expr->op == OP_MULTIPLY ? 2 : expr->op == OP_DIVIDE;
  for (int side = 0; side < sides; side++) {
    const Expr *constant = expr->args[1 - side];
    double value = is_constant(constant) ? constant->as.value.real : 0;
    if (!(value > 0x1p-20 && value < 0x1p20)) continue;
    *rest = expr->args[side];
    return expr->op == OP_DIVIDE ? 1 / value : value;
  }
  return 0;
}

// The operands, as bits, that take `expr` to -inf with them.
static unsigned sinking_operands(const Expr *expr) {
  const Expr *rest = NULL;
  if (positive_factor(expr, &rest)) return rest == expr->args[0] ? 1 : 2;
  if (expr->op == OP_FMA)
    return is_constant(expr->args[1]) && expr->args[1]->as.value.real > 0 ? 5 : 4;
  return expr->op == OP_ADD ? 3 : expr->op == OP_SUBTRACT;
}

static const Expr *unmasked(Masking m, const Expr *value, IndexBounds *bounds, int depth) {
  if (depth > DEEPEST || !(value->uses & m.index->uses)) return value;
  unsigned sinking = sinking_operands(value);
  if (!sinking && value->op != OP_SELECT) return value;
  const Expr *args[3] = {0};
  for (int i = 0; i < value->count; i++) args[i] = value->args[i];
  for (int kept = 1; value->op == OP_SELECT && kept <= 2 && !sinking; kept++) {
    if (!is_real(args[3 - kept], -INFINITY)) continue;
    args[0] = absorb(m, args[0], kept == 1, bounds, 0);
    sinking = 1U << kept;
  }
  for (int i = 0; i < value->count; i++)
    if (sinking >> i & 1) args[i] = unmasked(m, args[i], bounds, depth + 1);
  // A mask that was added leaves a 0.
  if (value->op == OP_ADD && is_real(args[1], 0)) return args[0];
  if (value->op == OP_ADD && is_real(args[0], 0)) return args[1];
  if (value->op == OP_FMA && is_real(args[2], 0)) return times(m.ir, args[0], args[1]);
  return simple_like(m.ir, value, args);
}

const Expr *unmasked_value(Ir *ir, const Expr *value, const Expr *index, IndexBounds *bounds) {
  return unmasked((Masking){ir, index}, value, bounds, 0);
}
