#include "compiler/gradient/algebra.h"

#include "compiler/ir/prove.h"

#include <math.h>

// A longer product is left in pieces, since a shared operand is listed each time that it occurs.
enum { DEEPEST_FACTOR = 6 };

static bool has_coefficient(const Expr *expr) {
  return expr->op == OP_MULTIPLY && is_constant(expr->args[0]);
}

static bool is_negative(const Expr *expr) {
  return expr->op == OP_NEGATE || (is_constant(expr) && expr->as.value.real < 0);
}

const Expr *real_negation(Ir *ir, const Expr *a) {
  if (a->op == OP_NEGATE) return a->args[0];
  return is_real(a, 0) ? a : simple(ir, OP_NEGATE, a);
}

const Expr *real_sum(Ir *ir, const Expr *a, const Expr *b) {
  if (is_real(a, 0)) return b;
  if (is_real(b, 0)) return a;
  if (a == b) return real_product(ir, ir_real(ir, a->type, 2), a);
  if (is_negative(b)) return minus(ir, a, real_negation(ir, b));
  return a->op == OP_NEGATE ? minus(ir, b, a->args[0]) : plus(ir, a, b);
}

const Expr *real_product(Ir *ir, const Expr *a, const Expr *b) {
  if (is_negative(a)) return real_negation(ir, real_product(ir, real_negation(ir, a), b));
  if (is_negative(b)) return real_negation(ir, real_product(ir, a, real_negation(ir, b)));
  if (is_real(a, 1)) return b;
  if (is_real(b, 1)) return a;
  if (is_constant(a) && has_coefficient(b) && !is_real(times(ir, a, b->args[0]), 0))
    return real_product(ir, times(ir, a, b->args[0]), b->args[1]);
  return times(ir, a, b);
}

const Expr *real_quotient(Ir *ir, const Expr *a, const Expr *b) {
  if (is_negative(a)) return real_negation(ir, real_quotient(ir, real_negation(ir, a), b));
  if (is_real(b, 1)) return a;
  SignedFactors factors =
      is_constant(b) && isnormal(b->as.value.real) ? factors_of(ir->arena, a) : (SignedFactors){0};
  FOR_EACH (factor, factors.above) {
    if (*factor != b) continue;
    *factor = ir_real(ir, b->type, 1);
    return product_of_factors(ir, b->type, factors);
  }
  return simple(ir, OP_DIVIDE, a, b);
}

const Expr *real_like(Ir *ir, const Expr *model, const Expr *const *args) {
  switch (type_is_float(model->type) ? model->op : OP_COUNT) {
  case OP_NEGATE: return real_negation(ir, args[0]);
  case OP_ADD: return real_sum(ir, args[0], args[1]);
  case OP_SUBTRACT: return real_sum(ir, args[0], real_negation(ir, args[1]));
  case OP_MULTIPLY: return real_product(ir, args[0], args[1]);
  case OP_DIVIDE: return real_quotient(ir, args[0], args[1]);
  default: return simple_like(ir, model, args);
  }
}

const Expr *guarded(Ir *ir, const Expr *guard, const Expr *value) {
  if (value->op == OP_NEGATE) return real_negation(ir, guarded(ir, guard, value->args[0]));
  return simple(ir, OP_SELECT, guard, value, ir_real(ir, value->type, 0));
}

static void add_factors(Arena *arena, SignedFactors *factors, const Expr *expr, bool divides,
                        int depth) {
  Op op = depth < DEEPEST_FACTOR ? expr->op : OP_COUNT;
  if (op == OP_NEGATE || op == OP_MULTIPLY || op == OP_DIVIDE) {
    factors->is_negative ^= op == OP_NEGATE;
    for (int i = 0; i < expr->count; i++)
      add_factors(arena, factors, expr->args[i], divides != (i && op == OP_DIVIDE), depth + 1);
  } else if (divides) {
    PUSH(arena, factors->below, expr);
  } else {
    PUSH(arena, factors->above, expr);
  }
}

SignedFactors factors_of(Arena *arena, const Expr *product) {
  SignedFactors factors = {0};
  add_factors(arena, &factors, product, false, 0);
  return factors;
}

const Expr *product_of_factors(Ir *ir, Type type, SignedFactors factors) {
  const Expr *product = ir_real(ir, type, 1);
  FOR_EACH (factor, factors.above) product = real_product(ir, product, *factor);
  FOR_EACH (factor, factors.below) product = real_quotient(ir, product, *factor);
  return factors.is_negative ? real_negation(ir, product) : product;
}

static bool is_conjunction(const Expr *expr, const void *context) {
  (void)context;
  return expr->op == OP_AND;
}

ExprList conjuncts_of(Arena *arena, const Expr *condition) {
  ExprList nodes = walk_all(arena, &condition, 1, is_conjunction, NULL), conjuncts = {0};
  FOR_EACH (node, nodes)
    if ((*node)->op != OP_AND && !is_true(*node)) PUSH(arena, conjuncts, *node);
  return conjuncts;
}

// `k == 2` makes `k != 0` needless, as on the way down a table.
static bool supersedes(const Expr *later, const Expr *earlier) {
  return later->op == OP_EQUAL && earlier->op == OP_NOT_EQUAL &&
         later->args[0] == earlier->args[0] && !type_is_float(later->args[0]->type) &&
         is_constant(later->args[1]) && is_constant(earlier->args[1]) &&
         later->args[1] != earlier->args[1];
}

const Expr *conjoin(Ir *ir, const Expr *first, const Expr *second) {
  ExprList added = conjuncts_of(ir->arena, second);
  FOR_EACH (conjunct, added) {
    ExprList known = conjuncts_of(ir->arena, first);
    if (list_holds(&known, *conjunct)) continue;
    if (list_holds(&known, opposite(ir, *conjunct))) return ir_bool(ir, false);
    if ((*conjunct)->op == OP_EQUAL) {
      first = ir_bool(ir, true);
      FOR_EACH (earlier, known)
        if (!supersedes(*conjunct, *earlier)) first = both(ir, first, *earlier);
    }
    first = both(ir, first, *conjunct);
  }
  return first;
}

const Expr *opposite(Ir *ir, const Expr *condition) {
  static const Op opposites[OP_COUNT] = {
      [OP_LESS] = OP_GREATER_EQUAL, [OP_GREATER_EQUAL] = OP_LESS, [OP_GREATER] = OP_LESS_EQUAL,
      [OP_LESS_EQUAL] = OP_GREATER, [OP_EQUAL] = OP_NOT_EQUAL,    [OP_NOT_EQUAL] = OP_EQUAL};
  if (op_info[condition->op].form != FORM_COMPARISON || type_is_float(condition->args[0]->type))
    return simple(ir, OP_NOT, condition);
  return simple(ir, opposites[condition->op], condition->args[0], condition->args[1]);
}

const Expr *balanced(Ir *ir, const Expr *comparison) {
  Linear gap, left = {0}, right = {0};
  if (!gap_of_comparison(comparison, true, &gap) || comparison->args[0]->type != TYPE_I64)
    return comparison;
  for (const Term *term = gap.terms; term < gap.terms + gap.count; term++)
    if (term->factor > 0)
      linear_add_atom(&right, term->atom, term->factor);
    else
      linear_add(&left, &(Linear){.terms = {*term}, .count = 1}, -1);
  bool is_strict = gap.constant < 0 && left.count;
  Linear constant = {.constant = gap.constant + is_strict};
  bool goes_left = constant.constant < 0 && (right.count || !left.count);
  linear_add(goes_left ? &left : &right, &constant, goes_left ? -1 : 1);
  Range range;
  if (!linear_range(&left, &range) || !linear_range(&right, &range)) return comparison;
  return simple(ir, is_strict ? OP_LESS : OP_LESS_EQUAL, linear_expr(ir, &left),
                linear_expr(ir, &right));
}

bool outside_reads(const Expr *expr, const void *context) {
  (void)context;
  return expr->op != OP_READ;
}

bool has_read(Arena *arena, const Expr *expr) {
  ExprList nodes = walk(arena, expr);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ) return true;
  return false;
}

bool is_size_expression(Arena *arena, const Expr *expr) {
  if (expr->needs || expr->type != TYPE_I64) return false;
  ExprList nodes = walk(arena, expr);
  FOR_EACH (node, nodes) {
    Op op = (*node)->op;
    if ((*node)->type != TYPE_I64 || !(op == OP_CONSTANT || op == OP_SIZE || op == OP_MIN ||
                                       op == OP_MAX || op_info[op].form == FORM_ARITHMETIC))
      return false;
  }
  return true;
}

bool is_made_of_sizes(Arena *arena, const Expr *expr) {
  ExprList nodes = walk(arena, expr);
  FOR_EACH (node, nodes) {
    Op op = (*node)->op;
    if (op == OP_READ || op == OP_SCALAR || op == OP_INDEX || op == OP_COUNTER) return false;
  }
  return true;
}
