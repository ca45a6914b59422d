#include "compiler/specialise/precision.h"

#include "compiler/ir/outline.h"

// What the nodes with one outline share. Each stands after its operands'.
typedef struct Outline {
  const Expr *expr;              // the first of them
  const struct Outline *earlier; // of an update: what it adds to
  const Tensor *carried;         // if it stands for what a loop carries
  bool is_slice;                 // an update that adds to nothing
  unsigned uses;
  bool never_negative;
} Outline;

typedef struct {
  Ir *ir;
  Precision found;
  ExprMap hashes, by_hash;
  LIST(Outline *) order;
  Outline **of_tensors; // null for an input
} Analysis;

static Outline *outline_of(const Precision *precision, const Expr *expr) {
  return (Outline *)map_get(&precision->outlines, expr);
}

unsigned uses_of(const Precision *precision, const Expr *expr) {
  const Outline *outline = outline_of(precision, expr);
  return outline ? outline->uses : 0;
}

const Expr *complemented_erf(const Expr *expr) {
  for (int side = 0; expr->op == OP_ADD && side < 2; side++) {
    const Expr *one = expr->args[1 - side];
    if (expr->args[side]->op == OP_ERF && is_constant(one) && one->as.value.real == 1)
      return expr->args[side]->args[0];
  }
  return NULL;
}

static bool is_never_negative(const Precision *precision, const Expr *expr) {
  if (!type_is_float(expr->type)) return expr->range.low >= 0;
  int count = 0;
  bool operands[3] = {0};
  for (; expr->op != OP_READ && count < expr->count; count++) {
    const Outline *operand = outline_of(precision, expr->args[count]);
    operands[count] = operand && operand->never_negative;
  }
  switch (expr->op) {
  case OP_CONSTANT: return expr->as.value.real >= 0;
  case OP_ABS:
  case OP_RELU:
  case OP_SQRT:
  case OP_RSQRT:
  case OP_EXP:
  case OP_EXP2:
  case OP_EXP10:
  case OP_ERFC:
  case OP_SIGMOID: return true;
  case OP_CAST: return operands[0];
  case OP_MULTIPLY: return expr->args[0] == expr->args[1] || (operands[0] && operands[1]);
  case OP_ADD:
  case OP_DIVIDE:
  case OP_MIN: return operands[0] && operands[1];
  case OP_MAX: return operands[0] || operands[1];
  case OP_SELECT: return operands[1] && operands[2];
  case OP_SUM: return operands[1];
  default: return false;
  }
}

static Outline *add_outline(Analysis *a, Outline outline) {
  PUSH(a->ir->arena, a->order, arena_copy(a->ir->arena, &outline, sizeof outline));
  return a->order.items[a->order.count - 1];
}

static void note_node(Analysis *a, const Expr *expr) {
  if (map_get(&a->hashes, expr)) return;
  if (expr->op == OP_DETACH) {
    map_put(&a->hashes, expr, map_get(&a->hashes, expr->args[0]));
    map_put(&a->found.outlines, expr, outline_of(&a->found, expr->args[0]));
    return;
  }
  const Tensor *tensor = expr->op == OP_READ ? expr->as.tensor : NULL;
  bool is_alias = tensor && tensor->value && tensor->kind != TENSOR_UPDATED;
  const Expr *hash =
      is_alias ? map_get(&a->hashes, tensor->value) : outline_hash(a->ir, &a->hashes, expr);
  map_put(&a->hashes, expr, hash);
  Outline *outline = tensor ? a->of_tensors[tensor->number] : NULL;
  if (!outline) outline = (Outline *)map_get(&a->by_hash, hash);
  if (!outline) {
    outline = add_outline(a, (Outline){expr, .never_negative = true});
    map_put(&a->by_hash, hash, outline);
  }
  if (!tensor || !tensor->value) outline->never_negative &= is_never_negative(&a->found, expr);
  map_put(&a->found.outlines, expr, outline);
}

static unsigned replaced(unsigned uses, unsigned old, unsigned new) {
  return uses & old ? (uses & ~old) | new : uses;
}

// Terms of one sign keep their relative error, and any terms keep their absolute error.
static unsigned through_sum(unsigned uses, bool may_cancel) {
  return may_cancel ? replaced(uses, USE_ROUNDED, USE_AMPLIFIED) : uses;
}

// Near 0, a divisor or the operand of a root needs a small relative error, whatever its result
// does.
static unsigned through_power(unsigned uses) {
  return uses & USE_EXPONENT ? uses | USE_ROUNDED : uses;
}

static unsigned through_exponential(unsigned uses) {
  return replaced(uses, USES_IN_16_BITS, USE_EXPONENT);
}

static unsigned uses_of_operand(const Precision *precision, const Outline *user, int operand) {
  const Expr *expr = user->expr;
  unsigned uses = user->uses & ~USE_WEIGHT;
  // A last bit makes no maximum infinite, which is all that a log-sum-exp asks of it.
  if (expr->op == OP_IS_INF && outline_of(precision, expr->args[0])->expr->op == OP_MAXIMUM)
    return USE_WIDE;
  if (!type_is_float(expr->type)) return USE_DECISIVE;
  switch (expr->op) {
  case OP_FLOOR:
  case OP_CEIL:
  case OP_TRUNC:
  case OP_ROUND:
  case OP_RANKED_MAX:
  case OP_RANKED_MIN: return USE_DECISIVE;
  case OP_COPYSIGN: return operand ? USE_DECISIVE : uses;
  case OP_CAST:
    if (type_is_f8(expr->as.target)) return USE_DECISIVE;
    return type_is_half(expr->as.target) ? replaced(uses, USES_IN_16_BITS, USE_ROUNDED) : uses;
  case OP_ADD:
  case OP_SUBTRACT:
  case OP_FMA:
  case OP_SUM: return through_sum(uses, !user->never_negative);
  case OP_DIVIDE: return operand ? through_power(uses) : uses;
  case OP_SQRT:
  case OP_RSQRT: return through_power(uses);
  case OP_EXP:
  case OP_EXP2:
  case OP_EXP10:
  case OP_ERFC:
  case OP_SIGMOID: return through_exponential(uses);
  case OP_LOG1P: return through_sum(uses, !outline_of(precision, expr->args[0])->never_negative);
  case OP_SELECT:
  case OP_NEGATE:
  case OP_MULTIPLY:
  case OP_ABS:
  case OP_RELU:
  case OP_MIN:
  case OP_MAX:
  case OP_MAXIMUM:
  case OP_MINIMUM:
  case OP_TANH:
  case OP_ERF: return uses;
  default: return replaced(uses, USES_IN_16_BITS, USE_AMPLIFIED);
  }
}

// The exponent, if `sum` adds up exp(s - max(s)); else null.
static Outline *exponent_of_weights(const Precision *precision, const Expr *sum) {
  const Expr *term = sum->op == OP_SUM ? outline_of(precision, reduction_body(sum))->expr : sum;
  if (term == sum || term->op != OP_EXP) return NULL;
  Outline *exponent = outline_of(precision, term->args[0]);
  if (exponent->earlier || exponent->expr->op != OP_SUBTRACT) return NULL;
  const Outline *top = outline_of(precision, exponent->expr->args[1]);
  bool follows = !top->earlier && top->expr->op == OP_MAXIMUM &&
                 outline_of(precision, reduction_body(top->expr)) ==
                     outline_of(precision, exponent->expr->args[0]);
  return follows ? exponent : NULL;
}

static void pass_uses_down(const Precision *precision, const Outline *user) {
  const Expr *expr = user->expr;
  if (user->earlier) {
    ((Outline *)user->earlier)->uses |= through_sum(user->uses, !user->is_slice);
    outline_of(precision, expr)->uses |= through_sum(user->uses, !user->is_slice);
    return;
  }
  Outline *exponent = user->uses & USE_DECISIVE ? NULL : exponent_of_weights(precision, expr);
  if (exponent && !outline_of(precision, reduction_body(expr))->earlier) {
    outline_of(precision, reduction_body(expr))->uses |= USE_WEIGHT;
    exponent->uses |= through_exponential(user->uses);
    return;
  }
  if (!(user->uses & ~USES_IN_16_BITS) && complemented_erf(expr)) {
    outline_of(precision, complemented_erf(expr))->uses |= through_exponential(user->uses);
    return;
  }
  for (int i = 0; expr->op != OP_INDEX && i < expr->count; i++)
    if (type_is_float(expr->args[i]->type))
      outline_of(precision, expr->args[i])->uses |= uses_of_operand(precision, user, i);
}

static void note_statement(Analysis *a, const Tensor *tensor, ExprList nodes) {
  FOR_EACH (node, nodes) note_node(a, *node);
  if (tensor->kind == TENSOR_INPUT) return;
  Outline *outline = tensor->kind == TENSOR_FINAL ? a->of_tensors[tensor->previous->number]
                     : tensor->value
                         ? outline_of(&a->found, tensor->value)
                         : add_outline(a, (Outline){ir_integer(a->ir, 0), .carried = tensor});
  if (tensor->kind == TENSOR_UPDATED) {
    const Outline *earlier = a->of_tensors[tensor->previous->number];
    outline = add_outline(a, (Outline){tensor->value, .earlier = earlier ? earlier : outline,
                                       .is_slice = tensor->is_slice});
  }
  if (tensor->parameter >= 0) outline->uses |= type_is_half(tensor->type) ? USE_ROUNDED : USE_WIDE;
  a->of_tensors[tensor->number] = outline;
}

// Errors add up over the passes, unless each pass writes other slices and the loop reads none.
// Gives whether the last version has gained a use.
static bool pass_uses_around(const Analysis *a, const Outline *outline, const Usage *usage) {
  const Tensor *carried = outline->carried, *last = carried->next;
  bool is_only_filled = last->is_slice && last->previous == carried &&
                        !usage[carried->number].reads.count && !usage[last->number].reads.count;
  unsigned uses = through_sum(outline->uses & ~USE_WEIGHT, !is_only_filled);
  if (!is_only_filled) uses = replaced(uses, USE_EXPONENT, USE_AMPLIFIED);
  Outline *first = carried->previous ? a->of_tensors[carried->previous->number] : NULL;
  Outline *next = a->of_tensors[last->number];
  if (first) first->uses |= uses;
  bool gains = uses & ~next->uses;
  next->uses |= uses;
  return gains;
}

Precision find_precision(Ir *ir, const Kernel *kernel, const Usage *usage) {
  ExprMap empty = {.arena = ir->arena};
  Analysis a = {ir,
                {empty},
                empty,
                empty,
                .of_tensors = NEW_ARRAY(ir->arena, Outline *, kernel->tensors.count)};
  FOR_EACH (tensor, kernel->tensors) note_statement(&a, *tensor, usage[(*tensor)->number].nodes);
  for (bool again = true; again;) {
    again = false;
    for (int i = a.order.count - 1; i >= 0; i--) {
      const Outline *outline = a.order.items[i];
      if (outline->carried) again |= pass_uses_around(&a, outline, usage);
      pass_uses_down(&a.found, outline);
    }
  }
  return a.found;
}
