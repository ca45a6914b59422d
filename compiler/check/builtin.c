// The built-in functions that are not simply one operation of their operands' common type.
#include "compiler/check/checker.h"

#include <math.h>

// What a built-in is made from: none of its arguments is faulty.
typedef struct {
  Checker *checker;
  const CheckedOperand *arguments;
  int count;
  Span span;
} BuiltinUse;

static CheckedOperand unary(const BuiltinUse *use, Op op, CheckedOperand a) {
  return operate(use->checker, op, &a, use->span);
}

static CheckedOperand binary(const BuiltinUse *use, Op op, CheckedOperand a, CheckedOperand b) {
  return operate_on(use->checker, op, a, b, use->span);
}

static CheckedOperand counted(const BuiltinUse *use, const Expr *expr) {
  return typed(count_operation(use->checker, expr, use->span));
}

// All meet at once, so that no constant is rounded on its way to a wider type.
static CheckedOperand met(const BuiltinUse *use, int which, Type type) {
  return type == TYPE_COUNT ? use->arguments[which]
                            : typed(convert_to(use->checker, use->arguments[which], type));
}

// TYPE_COUNT if they are all constants, which stay so.
static Type meeting_type(const BuiltinUse *use) {
  for (int i = 0; i < use->count; i++)
    if (use->arguments[i].kind == OPERAND_TYPED)
      return common_type(use->checker, use->arguments, use->count, false);
  return TYPE_COUNT;
}

static CheckedOperand extreme(const BuiltinUse *use, Op op) {
  Type type = meeting_type(use);
  CheckedOperand result = met(use, 0, type);
  for (int i = 1; i < use->count; i++) result = binary(use, op, result, met(use, i, type));
  return result;
}

static CheckedOperand least(const BuiltinUse *use) { return extreme(use, OP_MIN); }
static CheckedOperand greatest(const BuiltinUse *use) { return extreme(use, OP_MAX); }

static CheckedOperand clamp(const BuiltinUse *use) {
  Type type = meeting_type(use);
  CheckedOperand raised = binary(use, OP_MAX, met(use, 0, type), met(use, 1, type));
  CheckedOperand clamped = binary(use, OP_MIN, raised, met(use, 2, type));
  // The span marks a clamp, whose gradient differs at the ends from a `min` of a `max`.
  if (clamped.kind == OPERAND_TYPED) ir_locate(clamped.expr, use->span);
  return clamped;
}

static CheckedOperand pad(const BuiltinUse *use) {
  CheckedOperand read = use->arguments[0],
                 inside = {OPERAND_LITERAL, TYPE_BOOL, .value.integer = true};
  int rank = read.kind == OPERAND_TYPED && read.expr->op == OP_READ ? read.expr->count : 0;
  for (int i = 0; i < rank; i++) {
    CheckedOperand place = typed(read.expr->args[i]),
                   extent = typed(read.expr->as.tensor->shape[i]);
    CheckedOperand from_start = binary(use, OP_LESS_EQUAL, integer_literal(0), place);
    CheckedOperand before_end = binary(use, OP_LESS, place, extent);
    inside =
        binary(use, OP_AND, i ? binary(use, OP_AND, inside, from_start) : from_start, before_end);
  }
  return choose_side(use->checker, inside, read, use->arguments[1], use->span);
}

// ---- Activations

static bool is_typed_float(CheckedOperand operand) {
  return operand.kind == OPERAND_TYPED && type_is_float(operand.type);
}

static CheckedOperand detach(const BuiltinUse *use) {
  CheckedOperand x = use->arguments[0];
  return is_typed_float(x) ? counted(use, ir_op(use->checker->ir, OP_DETACH, x.expr)) : x;
}

// Of a float it is an operation of its own, since its gradient at 0 is not that of `max`.
static CheckedOperand relu(const BuiltinUse *use) {
  CheckedOperand x = use->arguments[0];
  return is_typed_float(x) ? counted(use, ir_op(use->checker->ir, OP_RELU, x.expr))
                           : binary(use, OP_MAX, x, integer_literal(0));
}

static CheckedOperand sign(const BuiltinUse *use) {
  CheckedOperand x = detach(use), zero = integer_literal(0);
  if (!type_is_float(x.type)) {
    CheckedOperand capped = binary(use, OP_MIN, x, integer_literal(1));
    return x.type == TYPE_U32 ? capped : binary(use, OP_MAX, capped, integer_literal(-1));
  }
  CheckedOperand rest =
      choose_side(use->checker, binary(use, OP_LESS, x, zero), real_literal(-1), x, use->span);
  return choose_side(use->checker, binary(use, OP_GREATER, x, zero), real_literal(1), rest,
                     use->span);
}

static CheckedOperand float_argument(const BuiltinUse *use) {
  CheckedOperand x = use->arguments[0];
  return type_is_float(x.type) ? x : binary(use, OP_MULTIPLY, x, real_literal(1));
}

// x * gate, where the gate has long since come to 0 if x is -inf.
static CheckedOperand gated(const BuiltinUse *use, CheckedOperand x, CheckedOperand gate) {
  return binary(use, OP_MULTIPLY, binary(use, OP_MAX, x, real_literal(-1000)), gate);
}

static CheckedOperand silu(const BuiltinUse *use) {
  CheckedOperand x = float_argument(use);
  return gated(use, x, unary(use, OP_SIGMOID, x));
}

static CheckedOperand gelu(const BuiltinUse *use) {
  CheckedOperand x = float_argument(use);
  CheckedOperand erf = unary(use, OP_ERF, binary(use, OP_MULTIPLY, x, real_literal(M_SQRT1_2)));
  return gated(use, binary(use, OP_MULTIPLY, x, real_literal(0.5)),
               binary(use, OP_ADD, real_literal(1), erf));
}

// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel.
static CheckedOperand gelu_tanh(const BuiltinUse *use) {
  const double slope = 2 * M_2_SQRTPI * M_SQRT1_2;
  CheckedOperand x = float_argument(use), square = binary(use, OP_MULTIPLY, x, x);
  CheckedOperand bend = binary(use, OP_MULTIPLY, square, real_literal(slope * 0.044715));
  CheckedOperand doubled =
      binary(use, OP_MULTIPLY, x, binary(use, OP_ADD, bend, real_literal(slope)));
  return gated(use, x, unary(use, OP_SIGMOID, doubled));
}

static CheckedOperand softplus(const BuiltinUse *use) {
  CheckedOperand x = float_argument(use);
  CheckedOperand small = unary(use, OP_EXP, unary(use, OP_NEGATE, unary(use, OP_ABS, x)));
  return binary(use, OP_ADD, binary(use, OP_MAX, x, real_literal(0)), unary(use, OP_LOG1P, small));
}

// ---- Bits and random numbers

static CheckedOperand popcount(const BuiltinUse *use) {
  const Expr *word = require_word(use->checker, use->arguments[0], "the argument of 'popcount'");
  return word ? counted(use, ir_op(use->checker->ir, OP_POPCOUNT, word)) : FAULTY;
}

static CheckedOperand draw(const BuiltinUse *use, Op op) {
  const Expr *seed = require_integer(use->checker, use->arguments[0], "a seed");
  const Expr *counter = require_integer(use->checker, use->arguments[1], "a counter");
  return seed && counter ? counted(use, ir_op(use->checker->ir, op, seed, counter)) : FAULTY;
}

// Other libraries give normal(0, 1) and uniform(0, 1) another meaning.
static void warn_of_a_fixed_draw(const BuiltinUse *use) {
  for (int i = 0; i < use->count; i++)
    if (use->arguments[i].kind != OPERAND_LITERAL || type_is_float(use->arguments[i].type)) return;
  diagnostics_add(use->checker->diagnostics,
                  (Diagnostic){.severity = SEVERITY_WARNING,
                               .span = use->span,
                               .message = "this gives the same number everywhere",
                               .hint = "the arguments are a seed and a counter, such as an index; "
                                       "scale and shift the result for another range"});
}

static CheckedOperand random_word(const BuiltinUse *use) { return draw(use, OP_RANDOM); }

static CheckedOperand normal(const BuiltinUse *use) {
  warn_of_a_fixed_draw(use);
  return draw(use, OP_NORMAL);
}

static CheckedOperand uniform(const BuiltinUse *use) {
  warn_of_a_fixed_draw(use);
  CheckedOperand digits = binary(use, OP_SHIFT_RIGHT, random_word(use), integer_literal(8));
  if (!digits.kind) return FAULTY;
  return binary(use, OP_MULTIPLY, typed(convert_to(use->checker, digits, TYPE_F32)),
                real_literal(0x1p-24));
}

static const struct {
  Builtin is;
  CheckedOperand (*build)(const BuiltinUse *use);
} builtins[] = {
    {{"min", 2, true}, least},           {{"max", 2, true}, greatest},
    {{"clamp", 3, false}, clamp},        {{"pad", 2, false}, pad},
    {{"detach", 1, false}, detach},      {{"relu", 1, false}, relu},
    {{"sign", 1, false}, sign},          {{"silu", 1, false}, silu},
    {{"gelu", 1, false}, gelu},          {{"gelu_tanh", 1, false}, gelu_tanh},
    {{"softplus", 1, false}, softplus},  {{"popcount", 1, false}, popcount},
    {{"random", 2, false}, random_word}, {{"uniform", 2, false}, uniform},
    {{"normal", 2, false}, normal},
};

const Builtin *builtin_at(int number) {
  return number < COUNT_OF(builtins) ? &builtins[number].is : NULL;
}

CheckedOperand check_builtin(Checker *checker, const Node *call, int number,
                             const CheckedOperand *arguments) {
  BuiltinUse use = {checker, arguments, node_count(call->first), call->span};
  for (int i = 0; i < use.count; i++)
    if (!arguments[i].kind) return FAULTY;
  return builtins[number].build(&use);
}
