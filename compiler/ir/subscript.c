#include "compiler/ir/subscript.h"

#include "compiler/ir/prove.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"

// Puts a // k * k + a % k back together, so that flattened indices address memory in one run.
static bool rejoin_one(Ir *ir, Linear *sum) {
  for (int i = 0; i < sum->count; i++) {
    Term term = sum->terms[i];
    if (term.atom->op != OP_MODULO || term.factor == INT64_MIN) continue;
    const Expr *whole = term.atom->args[0], *divisor = term.atom->args[1];
    if (divisor->range.low <= 0 && !quotient_limit(ir, whole, divisor)) continue;
    Linear partner = linear_of(times(ir, simple(ir, OP_FLOOR_DIVIDE, whole, divisor), divisor));
    Linear joined = *sum;
    if (partner.count == 1 && linear_add(&joined, &partner, -term.factor) &&
        joined.count < sum->count && linear_add_atom(&joined, term.atom, -term.factor) &&
        linear_add_expr(&joined, whole, term.factor)) {
      *sum = joined;
      return true;
    }
  }
  return false;
}

static const Expr *simplify_sum(Ir *ir, const Expr *expr) {
  Linear sum = linear_of(expr);
  for (int round = 0; round < MAX_RANK && sum.count > 1 && rejoin_one(ir, &sum);) round++;
  return linear_expr(ir, &sum);
}

// Takes a constant factor out of `*expr`.
static uint64_t take_factor(const Expr **expr) {
  Linear sum = linear_of(*expr);
  if (sum.count != 1 || sum.constant) return 1;
  *expr = sum.terms[0].atom;
  return (uint64_t)sum.terms[0].factor;
}

static const Expr *simplify_product(Ir *ir, const Expr *a, const Expr *b) {
  if (is_constant(a)) return simplify_sum(ir, ir_op(ir, OP_MULTIPLY, b, a));
  if (is_constant(b)) return simplify_sum(ir, ir_op(ir, OP_MULTIPLY, a, b));
  uint64_t factor = take_factor(&a) * take_factor(&b);
  bool in_order = !a->needs == !b->needs ? a->id < b->id : a->needs != 0;
  const Expr *atom = in_order ? ir_op(ir, OP_MULTIPLY, a, b) : ir_op(ir, OP_MULTIPLY, b, a);
  return factor == 1 ? atom : scaled(ir, atom, (int64_t)factor);
}

// sum = k * whole + rest, where `rest` holds the terms that k does not divide.
typedef struct {
  Linear whole, rest;
} LinearDivision;

// Also moves whole periods out of `rest`; says whether it then stays from 0 to below k.
static bool divide_terms(const Linear *sum, int64_t k, LinearDivision *parts) {
  *parts = (LinearDivision){.whole.constant = divide_down(sum->constant, k)};
  parts->rest.constant = (sum->constant % k + (sum->constant % k < 0 ? k : 0));
  for (int i = 0; i < sum->count; i++) {
    Term term = sum->terms[i];
    if (term.factor % k)
      linear_add_atom(&parts->rest, term.atom, term.factor);
    else
      linear_add_atom(&parts->whole, term.atom, term.factor / k);
  }
  Range range;
  if (!linear_range(&parts->rest, &range)) return false;
  int64_t periods = divide_down(range.low, k);
  if (periods != divide_down(range.high, k)) return false;
  linear_add(&parts->rest, &(Linear){.constant = periods}, -k);
  linear_add(&parts->whole, &(Linear){.constant = periods}, 1);
  return true;
}

static int64_t common_divisor(int64_t a, int64_t b) {
  while (b) {
    int64_t rest = a % b;
    a = b;
    b = rest;
  }
  return a < 0 ? -a : a;
}

// The largest divisor of k that splits `sum` into a multiple of it and a rest below it, or 1.
static int64_t find_unit(const Linear *sum, int64_t k, LinearDivision *parts) {
  int64_t best = 1;
  for (int i = 0; i < sum->count; i++) {
    int64_t factor = sum->terms[i].factor;
    int64_t unit = factor == INT64_MIN ? 1 : common_divisor(k, factor);
    LinearDivision tried;
    if (unit > best && divide_terms(sum, unit, &tried)) {
      best = unit;
      *parts = tried;
    }
  }
  return best;
}

static const Expr *plain_division(Ir *ir, Op op, const Expr *dividend, int64_t k) {
  int64_t joined;
  if (op == OP_FLOOR_DIVIDE && dividend->op == op && is_constant(dividend->args[1]) &&
      dividend->args[1]->range.low > 0 &&
      !__builtin_mul_overflow(k, dividend->args[1]->range.low, &joined))
    return ir_op(ir, op, dividend->args[0], ir_integer(ir, joined));
  return ir_op(ir, op, dividend, ir_integer(ir, k));
}

// A subscript that wraps around, as `(i + N - 1) % N` does, away from where it does so.
static const Expr *simplify_wrap(Ir *ir, const Expr *expr) {
  const Expr *a = expr->args[0], *size = expr->args[1];
  if (expr->op != OP_MODULO || !a->needs) return expr;
  for (int turns = 0; turns < 2; turns++, a = minus(ir, a, size))
    if (prove_ordered(ir, ir_integer(ir, 0), 0, a) && prove_ordered(ir, a, 1, size)) return a;
  return expr;
}

// Takes q * size + rest apart again, so that joined axes give back their own indices.
static const Expr *divide_by_size(Ir *ir, const Expr *expr) {
  const Expr *divisor = expr->args[1];
  Linear sum = linear_of(expr->args[0]), whole = {0}, rest = {.constant = sum.constant};
  for (int i = 0; i < sum.count; i++) {
    const Expr *quotient = exact_quotient(ir, sum.terms[i].atom, divisor);
    if (!(quotient ? linear_add_expr(&whole, quotient, sum.terms[i].factor)
                   : linear_add_atom(&rest, sum.terms[i].atom, sum.terms[i].factor)))
      return expr;
  }
  if (!whole.count || !quotient_limit(ir, expr->args[0], divisor)) return simplify_wrap(ir, expr);
  const Expr *remainder = linear_expr(ir, &rest);
  if (!prove_not_negative(ir, &rest) || !prove_ordered(ir, remainder, 1, divisor)) return expr;
  return expr->op == OP_MODULO ? remainder : linear_expr(ir, &whole);
}

static const Expr *simplify_division(Ir *ir, const Expr *expr) {
  if (!is_constant(expr->args[1]) && !expr->args[1]->needs) return divide_by_size(ir, expr);
  if (!is_constant(expr->args[1]) || expr->args[1]->range.low <= 0) return expr;
  int64_t k = expr->args[1]->range.low;
  bool quotient = expr->op == OP_FLOOR_DIVIDE;
  if (k == 1) return quotient ? expr->args[0] : ir_integer(ir, 0);
  Linear sum = linear_of(expr->args[0]);
  Range range;
  LinearDivision parts, finer;
  if (!linear_range(&sum, &range)) return expr;
  if (divide_terms(&sum, k, &parts)) return linear_expr(ir, quotient ? &parts.whole : &parts.rest);
  if (!linear_range(&parts.rest, &range)) return expr;
  int64_t unit = find_unit(&parts.rest, k, &finer);
  const Expr *result =
      unit == 1 ? plain_division(ir, expr->op, linear_expr(ir, &parts.rest), k)
                : simple(ir, expr->op, linear_expr(ir, &finer.whole), ir_integer(ir, k / unit));
  if (quotient) return plus(ir, linear_expr(ir, &parts.whole), result);
  return unit == 1 ? result : plus(ir, scaled(ir, result, unit), linear_expr(ir, &finer.rest));
}

const Expr *simplify_arithmetic(Ir *ir, const Expr *expr) {
  switch (expr->op) {
  case OP_NEGATE:
  case OP_ADD:
  case OP_SUBTRACT: return simplify_sum(ir, expr);
  case OP_MULTIPLY: return simplify_product(ir, expr->args[0], expr->args[1]);
  case OP_FLOOR_DIVIDE:
  case OP_MODULO: return simplify_division(ir, expr);
  default: return expr;
  }
}

// Spells gap >= 0 with no negative factor, or gives null if a side might wrap.
static const Expr *comparison_of_gap(Ir *ir, const Linear *gap) {
  Linear left = {0}, right = {0};
  for (int i = 0; i < gap->count; i++) {
    Term term = gap->terms[i];
    if (term.factor == INT64_MIN) return NULL;
    linear_add_atom(term.factor < 0 ? &left : &right, term.atom,
                    term.factor < 0 ? -term.factor : term.factor);
  }
  Linear constant = {.constant = gap->constant};
  right.constant = left.count > 0;
  linear_add(left.count ? &right : &left, &constant, left.count ? 1 : -1);
  Range range;
  if (!linear_range(&left, &range) || !linear_range(&right, &range)) return NULL;
  if (!left.count)
    return ir_op(ir, OP_GREATER_EQUAL, linear_expr(ir, &right), linear_expr(ir, &left));
  return ir_op(ir, OP_LESS, linear_expr(ir, &left), linear_expr(ir, &right));
}

// 8 * q + v < 64 with v below 8 is q < 8, which a whole vector shares.
static const Expr *coarsen(Ir *ir, const Expr *comparison, const Linear *gap) {
  for (int i = 0; i < gap->count; i++) {
    int64_t factor = gap->terms[i].factor;
    LinearDivision parts;
    if (factor == INT64_MIN || (factor >= -1 && factor <= 1)) continue;
    if (!divide_terms(gap, factor < 0 ? -factor : factor, &parts) || !parts.rest.count) continue;
    const Expr *coarse = comparison_of_gap(ir, &parts.whole);
    if (coarse) return coarse;
  }
  return comparison;
}

const Expr *simplify_comparison(Ir *ir, const Expr *expr) {
  const Expr *a = expr->args[0], *b = expr->args[1];
  if (expr->op == OP_EQUAL || expr->op == OP_NOT_EQUAL) {
    if (a == b) return ir_bool(ir, expr->op == OP_EQUAL);
    bool apart = prove_ordered(ir, a, 1, b) || prove_ordered(ir, b, 1, a);
    return apart ? ir_bool(ir, expr->op == OP_NOT_EQUAL) : expr;
  }
  // A product of sizes is beyond the prover, which works with sums.
  const Expr *limit = a->op == OP_ADD && a->type == TYPE_I64 ? place_limit(ir, a) : NULL;
  if (limit &&
      (expr->op == OP_LESS ? b == limit : expr->op == OP_GREATER_EQUAL && is_integer(b, 0)))
    return ir_bool(ir, true);
  Linear gap;
  if (gap_of_comparison(expr, false, &gap) && prove_not_negative(ir, &gap))
    return ir_bool(ir, false);
  if (!gap_of_comparison(expr, true, &gap)) return expr;
  if (prove_not_negative(ir, &gap)) return ir_bool(ir, true);
  return a->type == TYPE_I64 ? coarsen(ir, expr, &gap) : expr;
}
