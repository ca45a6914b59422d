#include "compiler/gradient/idiom.h"

#include "compiler/gradient/algebra.h"
#include "compiler/gradient/scope.h"
#include "compiler/ir/combiner.h"

#include <math.h>

enum { DEEPEST_LOOK = 12 };

ReductionNest nest_of(Arena *arena, const Expr *reduction) {
  ReductionNest nest = {.term = reduction};
  bool chains = !is_ranked(reduction) && !is_search(reduction);
  const Expr *index;
  do {
    index = reduction_index(nest.term);
    PUSH(arena, nest.indices, index);
    nest.term = reduction_body(nest.term);
  } while (chains && nest.term->op == reduction->op && nest.term->needs & index->uses);
  return nest;
}

const Expr *stays_inside(Ir *ir, const Expr *read) {
  const Expr *inside = ir_bool(ir, true);
  for (int d = 0; d < read->count; d++) {
    inside = both(ir, inside, simple(ir, OP_LESS_EQUAL, ir_integer(ir, 0), read->args[d]));
    inside = both(ir, inside, below(ir, read->args[d], read->as.tensor->shape[d]));
  }
  return inside;
}

static ExprList balanced_conjuncts(Ir *ir, const Expr *condition) {
  ExprList conjuncts = conjuncts_of(ir->arena, condition), open = {0};
  FOR_EACH (conjunct, conjuncts)
    if (!is_true(balanced(ir, *conjunct))) PUSH(ir->arena, open, balanced(ir, *conjunct));
  return open;
}

static bool holds_all(ExprList list, ExprList wanted) {
  FOR_EACH (item, wanted)
    if (!list_holds(&list, *item)) return false;
  return true;
}

bool is_pad(Ir *ir, const Expr *expr) {
  if (expr->op != OP_SELECT || expr->args[1]->op != OP_READ) return false;
  ExprList tested = balanced_conjuncts(ir, expr->args[0]);
  ExprList needed = balanced_conjuncts(ir, stays_inside(ir, expr->args[1]));
  return needed.count && holds_all(tested, needed) && holds_all(needed, tested);
}

bool is_mean(Ir *ir, const Expr *expr) {
  if (expr->op != OP_DIVIDE || expr->args[0]->op != OP_SUM) return false;
  ExprList indices = nest_of(ir->arena, expr->args[0]).indices;
  const Expr *count = ir_integer(ir, 1);
  for (int i = indices.count - 1; i >= 0; i--) {
    const Expr *end = index_end(indices.items[i]);
    if (!is_axis(ir->arena, indices.items[i])) return false;
    count = times(ir, end->range.low < 0 ? simple(ir, OP_MAX, end, ir_integer(ir, 0)) : end, count);
  }
  return expr->args[1] == simple_cast(ir, expr->type, count);
}

// Of all minima, the checker locates only a clamp's.
bool is_clamp(const Expr *expr) {
  return expr->op == OP_MIN && expr->args[0]->op == OP_MAX && expr->span.end;
}

static const Expr *times_real(Ir *ir, const Expr *a, double factor) {
  return times(ir, a, ir_real(ir, a->type, factor));
}

// These follow check/builtin.c.
Activation activation_of(Ir *ir, const Expr *expr) {
  const Activation none = {.kind = NO_ACTIVATION};
  if (expr->count != 2 || expr->args[0]->op != OP_MAX || !type_is_float(expr->type)) return none;
  const Expr *x = expr->args[0]->args[0], *floor = expr->args[0]->args[1], *gate = expr->args[1];
  if (expr->op == OP_ADD && is_real(floor, 0)) {
    const Expr *small = simple(ir, OP_EXP, simple(ir, OP_NEGATE, simple(ir, OP_ABS, x)));
    return gate == simple(ir, OP_LOG1P, small) ? (Activation){SOFTPLUS, "softplus", x} : none;
  }
  if (expr->op != OP_MULTIPLY || !is_real(floor, -1000)) return none;
  if (gate == simple(ir, OP_SIGMOID, x)) return (Activation){SILU, "silu", x};
  const double slope = 2 * M_2_SQRTPI * M_SQRT1_2;
  const Expr *bend = times_real(ir, times(ir, x, x), slope * 0.044715);
  if (gate == simple(ir, OP_SIGMOID, times(ir, x, plus(ir, bend, ir_real(ir, x->type, slope)))))
    return (Activation){GELU_TANH, "gelu_tanh", x};
  if (x->op != OP_MULTIPLY || !is_real(x->args[1], 0.5)) return none;
  const Expr *erf = simple(ir, OP_ERF, times_real(ir, x->args[0], M_SQRT1_2));
  return gate == plus(ir, ir_real(ir, x->type, 1), erf) ? (Activation){GELU, "gelu", x->args[0]}
                                                        : none;
}

static const Expr *pick_of(const Expr *expr) {
  if (expr->op != OP_SELECT || expr->args[0]->op != OP_LESS) return NULL;
  const Expr *const *sides = expr->args[0]->args;
  return sides[0]->op == OP_PICK && is_constant(sides[1]) ? sides[0] : NULL;
}

ExprList elements_of_table(Arena *arena, const Expr *expr, const Expr **subscript) {
  ExprList elements = {0};
  const Expr *pick = pick_of(expr);
  for (int64_t k = 0; pick && k < pick->args[1]->as.value.integer; k++) {
    const Expr *element = expr;
    while (pick_of(element) == pick)
      element = element->args[k < element->args[0]->args[1]->as.value.integer ? 1 : 2];
    PUSH(arena, elements, element);
    *subscript = pick->args[0];
  }
  return elements;
}

const Expr *without_rounding(const Expr *value) {
  while (value->op == OP_CAST && value->type == value->args[0]->type && type_is_float(value->type))
    value = value->args[0];
  return value;
}

static Type half_type_within(const Expr *value, int depth) {
  if (depth == DEEPEST_LOOK) return TYPE_COUNT;
  switch (value->op) {
  case OP_CAST:
    if (type_is_f8(value->as.target)) return TYPE_BF16;
    return type_is_half(value->as.target) ? value->as.target : TYPE_COUNT;
  case OP_READ: {
    const Tensor *tensor = value->as.tensor;
    if (type_is_half(tensor->type)) return tensor->type;
    if (type_is_f8(tensor->type)) return TYPE_BF16;
    bool is_defined = tensor->kind == TENSOR_LET || tensor->kind == TENSOR_DEFINED;
    return is_defined ? half_type_within(tensor->value, depth + 1) : TYPE_COUNT;
  }
  case OP_NEGATE:
  case OP_ABS:
  case OP_DETACH:
  case OP_RELU: return half_type_within(value->args[0], depth + 1);
  case OP_SELECT:
  case OP_MIN:
  case OP_MAX: {
    const Expr *a = value->args[value->count - 2], *b = value->args[value->count - 1];
    Type type = half_type_within(is_real(a, 0) ? b : a, depth + 1);
    return is_real(a, 0) || is_real(b, 0) || half_type_within(b, depth + 1) == type ? type
                                                                                    : TYPE_COUNT;
  }
  default: return TYPE_COUNT;
  }
}

Type half_type_of(const Expr *value) { return half_type_within(value, 0); }

static bool is_positive_within(const Expr *value, int depth) {
  if (depth++ == DEEPEST_LOOK) return false;
  value = without_rounding(value);
  switch (value->op) {
  case OP_EXP:
  case OP_EXP2: return true;
  case OP_SUM: return is_positive_within(reduction_body(value), depth);
  case OP_READ:
    return value->as.tensor->kind == TENSOR_LET &&
           is_positive_within(value->as.tensor->value, depth);
  case OP_ADD:
    return is_positive_within(value->args[0], depth) && is_positive_within(value->args[1], depth);
  case OP_SELECT:
    return (is_real(value->args[1], 0) || is_positive_within(value->args[1], depth)) &&
           (is_real(value->args[2], 0) || is_positive_within(value->args[2], depth));
  default: return false;
  }
}

bool is_positive(const Expr *value) { return is_positive_within(value, 0); }

bool is_test_of_a_total(const Expr *expr) {
  return op_info[expr->op].form == FORM_COMPARISON && is_real(expr->args[1], 0) &&
         is_positive(expr->args[0]);
}

// As half_type_of, for a let that may be scaled, since a scale can leave a sum.
static Type half_type_of_operand(Arena *arena, const Expr *operand) {
  if (operand->op != OP_READ || operand->as.tensor->kind != TENSOR_LET)
    return half_type_of(operand);
  SignedFactors factors = factors_of(arena, operand->as.tensor->value);
  const Expr *varying = NULL;
  FOR_EACH (factor, factors.below)
    if ((*factor)->needs) return TYPE_COUNT;
  FOR_EACH (factor, factors.above) {
    if (!(*factor)->needs) continue;
    if (varying) return TYPE_COUNT;
    varying = *factor;
  }
  return varying ? half_type_of(varying) : TYPE_COUNT;
}

// An index that only chooses a matrix, as a token chooses its expert, counts as the other
// operand's.
static Levels own_indices(Arena *arena, const Expr *operand, const Expr *other) {
  Levels theirs = other->op == OP_READ ? 0 : other->uses;
  for (int d = 0; other->op == OP_READ && d < other->count; d++)
    if (!has_read(arena, other->args[d])) theirs |= other->args[d]->uses;
  return operand->uses & ~theirs;
}

Contraction contraction_of(Arena *arena, const Expr *expr) {
  const Contraction none = {.half = TYPE_COUNT, .narrow = TYPE_COUNT};
  if (expr->op != OP_SUM) return none;
  ReductionNest nest = nest_of(arena, expr);
  while (nest.term->op == OP_SELECT && is_real(nest.term->args[2], 0))
    nest.term = nest.term->args[1];
  Levels summed = levels_of(nest.indices);
  SignedFactors factors = factors_of(arena, nest.term);
  ExprList operands = {0};
  FOR_EACH (factor, factors.above)
    if ((*factor)->uses & summed) PUSH(arena, operands, *factor);
  if (operands.count != 2) return none;
  const Expr *a = operands.items[0], *b = operands.items[1];
  Levels only_a = own_indices(arena, a, b) & ~summed, only_b = own_indices(arena, b, a) & ~summed;
  if (!only_a || !only_b || only_a == only_b) return none;
  Type of_a = half_type_of_operand(arena, a), of_b = half_type_of_operand(arena, b);
  return (Contraction){.is_one = true,
                       .is_batched = a->uses & b->uses & ~summed,
                       .half = of_a == of_b ? of_a : TYPE_COUNT,
                       .narrow = of_a == TYPE_COUNT   ? of_b
                                 : of_b == TYPE_COUNT ? of_a
                                                      : TYPE_COUNT,
                       .sides = {a->uses, b->uses}};
}
