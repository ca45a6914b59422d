#include "compiler/specialise/arithmetic.h"

#include "compiler/ir/simplify.h"

#include <math.h>

Arithmetic arithmetic_for(Ir *ir, ExprList nodes, const Precision *precision, bool fast_math) {
  Arithmetic arithmetic = {ir, {.arena = ir->arena}, precision, fast_math};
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

// Whether `expr` has no use but the `allowed` ones.
static bool may_approximate(const Arithmetic *arithmetic, const Expr *expr, unsigned allowed) {
  return expr->type == TYPE_F32 &&
         (arithmetic->fast_math || !(uses_of(arithmetic->precision, expr) & ~allowed));
}

// Marks an operation that a schedule would otherwise be free to approximate.
static const Expr *marked_if_decisive(const Arithmetic *arithmetic, const Expr *expr,
                                      const Expr *const *args) {
  if (!(uses_of(arithmetic->precision, expr) & USE_DECISIVE)) return NULL;
  Expr model = *expr;
  model.as.decisive = true;
  return simple_like(arithmetic->ir, &model, args);
}

static const Expr *choose_division(const Arithmetic *arithmetic, const Expr *expr,
                                   const Expr *const *args) {
  Ir *ir = arithmetic->ir;
  bool approximate = may_approximate(arithmetic, expr, USE_ROUNDED | USE_EXPONENT);
  if (is_constant(args[1])) {
    double divisor = args[1]->as.value.real;
    int exponent;
    bool exact = fabs(frexp(divisor, &exponent)) == 0.5;
    if ((exact || approximate) && isnormal((float)divisor) && isnormal((float)(1 / divisor)))
      return times(ir, args[0], ir_real(ir, expr->type, 1 / divisor));
  } else if (approximate) {
    return approximately(ir, OP_DIVIDE, args);
  }
  return marked_if_decisive(arithmetic, expr, args);
}

static const Expr *choose_sum(const Arithmetic *arithmetic, const Expr *expr,
                              const Expr *const *args) {
  const Expr *erf = args[expr->args[1]->op == OP_ERF];
  if (!complemented_erf(expr) || erf->op != OP_ERF ||
      !may_approximate(arithmetic, expr, USES_IN_16_BITS))
    return fuse_multiply(arithmetic, expr, args);
  const Expr *negated = simple(arithmetic->ir, OP_NEGATE, erf->args[0]);
  Expr model = {.op = OP_ERFC, .type = TYPE_F32, .count = 1};
  model.as.approximate = true;
  model.as.absolute = !may_approximate(arithmetic, expr, USE_ROUNDED);
  return simple_like(arithmetic->ir, &model, &negated);
}

const Expr *choose_arithmetic(const Arithmetic *arithmetic, const Expr *expr,
                              const Expr *const *args) {
  if (!type_is_float(expr->type)) return NULL;
  switch (expr->op) {
  case OP_ADD:
  case OP_SUBTRACT: return choose_sum(arithmetic, expr, args);
  case OP_DIVIDE: return choose_division(arithmetic, expr, args);
  case OP_EXP:
  case OP_SIGMOID:
    return may_approximate(arithmetic, expr, USE_ROUNDED | USE_WEIGHT)
               ? approximately(arithmetic->ir, expr->op, args)
               : marked_if_decisive(arithmetic, expr, args);
  case OP_LOG1P:
    return may_approximate(arithmetic, expr, USE_ROUNDED)
               ? approximately(arithmetic->ir, expr->op, args)
               : NULL;
  case OP_TANH: return marked_if_decisive(arithmetic, expr, args);
  default: return NULL;
  }
}
