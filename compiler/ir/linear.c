#include "compiler/ir/linear.h"

#include "compiler/ir/range.h"

static int64_t scaled_sum(Linear *sum, int64_t base, int64_t value, int64_t factor) {
  int64_t product, result;
  sum->wrapped |= __builtin_mul_overflow(value, factor, &product);
  sum->wrapped |= __builtin_add_overflow(base, product, &result);
  return result;
}

bool linear_add_atom(Linear *sum, const Expr *atom, int64_t factor) {
  int at = 0;
  while (at < sum->count && sum->terms[at].atom != atom) at++;
  if (at == MAX_TERMS) return false;
  if (at == sum->count) sum->terms[sum->count++] = (Term){atom, 0};
  sum->terms[at].factor = scaled_sum(sum, sum->terms[at].factor, factor, 1);
  if (!sum->terms[at].factor) sum->terms[at] = sum->terms[--sum->count];
  return true;
}

bool linear_add(Linear *sum, const Linear *other, int64_t factor) {
  sum->wrapped |= other->wrapped;
  sum->constant = scaled_sum(sum, sum->constant, other->constant, factor);
  for (int i = 0; i < other->count; i++) {
    Term term = other->terms[i];
    if (!linear_add_atom(sum, term.atom, scaled_sum(sum, 0, term.factor, factor))) return false;
  }
  return true;
}

static bool gather(Linear *sum, const Expr *expr, int64_t factor, int *steps_left) {
  if (--*steps_left < 0) return false;
  const Expr *const *args = expr->args;
  switch (expr->op) {
  case OP_CONSTANT:
    sum->constant = scaled_sum(sum, sum->constant, expr->as.value.integer, factor);
    return true;
  case OP_NEGATE: return gather(sum, args[0], scaled_sum(sum, 0, factor, -1), steps_left);
  case OP_ADD:
  case OP_SUBTRACT:
    return gather(sum, args[0], factor, steps_left) &&
           gather(sum, args[1], scaled_sum(sum, 0, factor, expr->op == OP_ADD ? 1 : -1),
                  steps_left);
  case OP_MULTIPLY:
    if (!is_constant(args[1])) break;
    return gather(sum, args[0], scaled_sum(sum, 0, factor, args[1]->as.value.integer), steps_left);
  default: break;
  }
  return linear_add_atom(sum, expr, factor);
}

Linear linear_of(const Expr *expr) {
  Linear sum = {0};
  int steps_left = 4 * MAX_TERMS;
  if (gather(&sum, expr, 1, &steps_left)) return sum;
  return (Linear){.terms = {{expr, 1}}, .count = 1};
}

bool linear_add_expr(Linear *sum, const Expr *expr, int64_t factor) {
  Linear other = linear_of(expr);
  return linear_add(sum, &other, factor);
}

int64_t linear_factor(const Linear *sum, const Expr *atom) {
  for (int i = 0; i < sum->count; i++)
    if (sum->terms[i].atom == atom) return sum->terms[i].factor;
  return 0;
}

bool linear_range(const Linear *sum, Range *range) {
  Linear arithmetic = {.wrapped = sum->wrapped};
  *range = (Range){sum->constant, sum->constant};
  for (int i = 0; i < sum->count; i++) {
    Range atom = sum->terms[i].atom->range;
    int64_t factor = sum->terms[i].factor;
    range->low = scaled_sum(&arithmetic, range->low, factor > 0 ? atom.low : atom.high, factor);
    range->high = scaled_sum(&arithmetic, range->high, factor > 0 ? atom.high : atom.low, factor);
  }
  return !arithmetic.wrapped;
}

static bool is_subtracted(int64_t factor) { return factor < 0 && factor != INT64_MIN; }

static bool comes_before(Term a, Term b) {
  if ((a.factor < 0) != (b.factor < 0)) return b.factor < 0;
  if (a.factor != b.factor) return a.factor < 0 ? a.factor < b.factor : a.factor > b.factor;
  if ((a.atom->op == OP_MULTIPLY) != (b.atom->op == OP_MULTIPLY)) return a.atom->op == OP_MULTIPLY;
  return a.atom->id < b.atom->id;
}

// `term.atom` is null for a constant.
static const Expr *append_term(Ir *ir, const Expr *sum, Term term) {
  bool subtract = is_subtracted(term.factor) && (sum || term.atom);
  const Expr *part = ir_integer(ir, subtract ? -term.factor : term.factor);
  if (term.atom) part = is_integer(part, 1) ? term.atom : ir_op(ir, OP_MULTIPLY, term.atom, part);
  if (!sum) return subtract ? ir_op(ir, OP_NEGATE, part) : part;
  return ir_op(ir, subtract ? OP_SUBTRACT : OP_ADD, sum, part);
}

const Expr *linear_expr(Ir *ir, const Linear *sum) {
  Term terms[MAX_TERMS] = {0};
  for (int i = 0; i < sum->count; i++) {
    int at = i;
    for (; at && comes_before(sum->terms[i], terms[at - 1]); at--) terms[at] = terms[at - 1];
    terms[at] = sum->terms[i];
  }
  bool constant_first = !sum->count || (terms[0].factor < 0 && sum->constant > 0);
  const Expr *result = constant_first ? ir_integer(ir, sum->constant) : NULL;
  for (int i = 0; i < sum->count; i++) result = append_term(ir, result, terms[i]);
  if (!constant_first && sum->constant) result = append_term(ir, result, (Term){0, sum->constant});
  return result;
}

static const Expr *quotient_within(Ir *ir, const Expr *product, const Expr *factor, int depth) {
  if (product == factor) return ir_integer(ir, 1);
  if (product->op != OP_MULTIPLY || depth > MAX_RANK) return NULL;
  for (int side = 0; side < 2; side++) {
    const Expr *rest = quotient_within(ir, product->args[side], factor, 2 * depth);
    const Expr *other = product->args[1 - side];
    if (!rest) continue;
    if (is_integer(rest, 1)) return other;
    return side ? ir_op(ir, OP_MULTIPLY, other, rest) : ir_op(ir, OP_MULTIPLY, rest, other);
  }
  return NULL;
}

const Expr *exact_quotient(Ir *ir, const Expr *product, const Expr *factor) {
  if (!is_constant(factor)) return quotient_within(ir, product, factor, 1);
  int64_t divisor = factor->as.value.integer;
  Linear sum = linear_of(product);
  if (divisor <= 0 || sum.wrapped || sum.constant % divisor) return NULL;
  sum.constant /= divisor;
  for (int i = 0; i < sum.count; i++) {
    if (sum.terms[i].factor % divisor) return NULL;
    sum.terms[i].factor /= divisor;
  }
  return linear_expr(ir, &sum);
}

static int zeros_in(int64_t value) { return value ? __builtin_ctzll((uint64_t)value) : 64; }

int known_zeros(const Expr *expr) {
  Linear sum = linear_of(expr), opened = {.constant = sum.constant};
  int64_t zeros = 64;
  for (int i = 0; i < sum.count; i++) {
    const Expr *atom = sum.terms[i].atom;
    // a % k differs from a by a multiple of k.
    if (atom->op == OP_MODULO && is_constant(atom->args[1]) && !is_integer(atom->args[1], 0)) {
      zeros = smaller(zeros, atom->args[1]->zeros + zeros_in(sum.terms[i].factor));
      atom = atom->args[0];
    }
    if (!linear_add_expr(&opened, atom, sum.terms[i].factor)) return expr->zeros;
  }
  zeros = smaller(zeros, zeros_in(opened.constant));
  for (int i = 0; i < opened.count; i++)
    zeros = smaller(zeros, opened.terms[i].atom->zeros + zeros_in(opened.terms[i].factor));
  return (int)larger(zeros, expr->zeros);
}
