#include "compiler/fuse/arithmetic.h"

#include "compiler/ir/simplify.h"

#include <math.h>

Arithmetic arithmetic_for(Ir *ir, ExprList nodes, bool approximate) {
  Arithmetic arithmetic = {ir, {.arena = ir->arena}, approximate};
  ExprMap used = {.arena = ir->arena};
  FOR_EACH (node, nodes) {
    for (int i = 0; i < (*node)->count; i++) {
      const Expr *operand = (*node)->args[i];
      if (operand->op == OP_MULTIPLY)
        map_put(map_get(&used, operand) ? &arithmetic.shared : &used, operand, operand);
    }
  }
  return arithmetic;
}

const Expr *approximately(Ir *ir, Op op, const Expr *const *args) {
  Expr model = {.op = op, .type = TYPE_F32, .count = op_info[op].operands};
  model.as.approximate = true;
  return simple_like(ir, &model, args);
}

static const Expr *fuse_multiply(const Arithmetic *arithmetic, const Expr *sum,
                                 const Expr *const *args) {
  Ir *ir = arithmetic->ir;
  bool subtracts = sum->op == OP_SUBTRACT;
  for (int side = 0; side < 2; side++) {
    const Expr *product = args[side], *other = args[1 - side];
    if (sum->args[side]->op != OP_MULTIPLY || product->op != OP_MULTIPLY ||
        map_get(&arithmetic->shared, sum->args[side]))
      continue;
    // a * b - max(a * b) must come to 0 at the maximum.
    if (subtracts && (other->op == OP_MAXIMUM || other->op == OP_MINIMUM)) continue;
    const Expr *first = product->args[0];
    if (subtracts && side == 0) other = simple(ir, OP_NEGATE, other);
    if (subtracts && side == 1) first = simple(ir, OP_NEGATE, first);
    return simple(ir, OP_FMA, first, product->args[1], other);
  }
  return NULL;
}

static const Expr *choose_division(const Arithmetic *arithmetic, const Expr *const *args) {
  Ir *ir = arithmetic->ir;
  bool approximate = arithmetic->approximate && args[0]->type == TYPE_F32;
  if (!is_constant(args[1])) return approximate ? approximately(ir, OP_DIVIDE, args) : NULL;
  double divisor = args[1]->as.value.real;
  int exponent;
  bool exact = fabs(frexp(divisor, &exponent)) == 0.5;
  if (!(exact || approximate) || !isnormal((float)divisor) || !isnormal((float)(1 / divisor)))
    return NULL;
  return times(ir, args[0], ir_real(ir, args[0]->type, 1 / divisor));
}

// 1 + erf(x) is erfc(-x), which has a short form that loses nothing to cancellation.
static const Expr *complement_erf(Ir *ir, const Expr *sum, const Expr *const *args) {
  for (int side = 0; sum->op == OP_ADD && side < 2; side++) {
    const Expr *one = args[1 - side];
    if (sum->args[side]->op != OP_ERF || args[side]->op != OP_ERF || !is_constant(one) ||
        one->as.value.real != 1)
      continue;
    const Expr *negated = simple(ir, OP_NEGATE, args[side]->args[0]);
    return approximately(ir, OP_ERFC, &negated);
  }
  return NULL;
}

const Expr *choose_arithmetic(const Arithmetic *arithmetic, const Expr *expr,
                              const Expr *const *args) {
  if (!type_is_float(expr->type)) return NULL;
  bool approximate = arithmetic->approximate && expr->type == TYPE_F32;
  switch (expr->op) {
  case OP_ADD:
  case OP_SUBTRACT: {
    const Expr *erfc = approximate ? complement_erf(arithmetic->ir, expr, args) : NULL;
    return erfc ? erfc : fuse_multiply(arithmetic, expr, args);
  }
  case OP_DIVIDE: return choose_division(arithmetic, args);
  case OP_EXP:
  case OP_SIGMOID: return approximate ? approximately(arithmetic->ir, expr->op, args) : NULL;
  default: return NULL;
  }
}
