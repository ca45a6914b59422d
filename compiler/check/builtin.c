// The built-in functions that are not simply one operation of their operands' common type.
#include "compiler/check/checker.h"

#include <math.h>

// What a built-in is made from: none of its arguments is faulty.
typedef struct {
  Checker *checker;
  const Operand *arguments;
  int count;
  Span span;
} Use;

static Operand unary(const Use *use, Op op, Operand a) {
  return operate(use->checker, op, &a, use->span);
}

static Operand binary(const Use *use, Op op, Operand a, Operand b) {
  return operate_on(use->checker, op, a, b, use->span);
}

static Operand counted(const Use *use, const Expr *expr) {
  return typed(count_operation(use->checker, expr, use->span));
}

// All meet at once, so that no constant is rounded on its way to a wider type.
static Operand met(const Use *use, int which, Type type) {
  return type == TYPE_COUNT ? use->arguments[which]
                            : typed(convert_to(use->checker, use->arguments[which], type));
}

// TYPE_COUNT if they are all constants, which stay so.
static Type meeting_type(const Use *use) {
  for (int i = 0; i < use->count; i++)
    if (use->arguments[i].kind == OPERAND_TYPED)
      return common_type(use->checker, use->arguments, use->count, false);
  return TYPE_COUNT;
}

static Operand extreme(const Use *use, Op op) {
  Type type = meeting_type(use);
  Operand result = met(use, 0, type);
  for (int i = 1; i < use->count; i++) result = binary(use, op, result, met(use, i, type));
  return result;
}

static Operand least(const Use *use) { return extreme(use, OP_MIN); }
static Operand greatest(const Use *use) { return extreme(use, OP_MAX); }

static Operand clamp(const Use *use) {
  Type type = meeting_type(use);
  Operand raised = binary(use, OP_MAX, met(use, 0, type), met(use, 1, type));
  Operand clamped = binary(use, OP_MIN, raised, met(use, 2, type));
  // Its place tells it from a `min` of a `max`, whose gradient differs at the ends.
  if (clamped.kind == OPERAND_TYPED) ir_locate(clamped.expr, use->span);
  return clamped;
}

static Operand pad(const Use *use) {
  Operand read = use->arguments[0], inside = {OPERAND_LITERAL, TYPE_BOOL, .value.integer = true};
  int rank = read.kind == OPERAND_TYPED && read.expr->op == OP_READ ? read.expr->count : 0;
  for (int i = 0; i < rank; i++) {
    Operand place = typed(read.expr->args[i]), extent = typed(read.expr->as.tensor->shape[i]);
    Operand from_start = binary(use, OP_LESS_EQUAL, integer_literal(0), place);
    Operand before_end = binary(use, OP_LESS, place, extent);
    inside =
        binary(use, OP_AND, i ? binary(use, OP_AND, inside, from_start) : from_start, before_end);
  }
  return choose_side(use->checker, inside, read, use->arguments[1], use->span);
}

// ---- Activations

static bool is_typed_float(Operand operand) {
  return operand.kind == OPERAND_TYPED && type_is_float(operand.type);
}

static Operand detach(const Use *use) {
  Operand x = use->arguments[0];
  return is_typed_float(x) ? counted(use, ir_op(use->checker->ir, OP_DETACH, x.expr)) : x;
}

// Of a float it is an operation of its own, since its gradient at 0 is not that of `max`.
static Operand relu(const Use *use) {
  Operand x = use->arguments[0];
  return is_typed_float(x) ? counted(use, ir_op(use->checker->ir, OP_RELU, x.expr))
                           : binary(use, OP_MAX, x, integer_literal(0));
}

static Operand sign(const Use *use) {
  Operand x = detach(use), zero = integer_literal(0);
  if (!type_is_float(x.type)) {
    Operand capped = binary(use, OP_MIN, x, integer_literal(1));
    return x.type == TYPE_U32 ? capped : binary(use, OP_MAX, capped, integer_literal(-1));
  }
  Operand rest =
      choose_side(use->checker, binary(use, OP_LESS, x, zero), real_literal(-1), x, use->span);
  return choose_side(use->checker, binary(use, OP_GREATER, x, zero), real_literal(1), rest,
                     use->span);
}

static Operand float_argument(const Use *use) {
  Operand x = use->arguments[0];
  return type_is_float(x.type) ? x : binary(use, OP_MULTIPLY, x, real_literal(1));
}

// x * gate, where the gate has long since come to 0 if x is -inf.
static Operand gated(const Use *use, Operand x, Operand gate) {
  return binary(use, OP_MULTIPLY, binary(use, OP_MAX, x, real_literal(-1000)), gate);
}

static Operand silu(const Use *use) {
  Operand x = float_argument(use);
  return gated(use, x, unary(use, OP_SIGMOID, x));
}

static Operand gelu(const Use *use) {
  Operand x = float_argument(use);
  Operand erf = unary(use, OP_ERF, binary(use, OP_MULTIPLY, x, real_literal(M_SQRT1_2)));
  return gated(use, binary(use, OP_MULTIPLY, x, real_literal(0.5)),
               binary(use, OP_ADD, real_literal(1), erf));
}

// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel.
static Operand gelu_tanh(const Use *use) {
  const double slope = 2 * M_2_SQRTPI * M_SQRT1_2;
  Operand x = float_argument(use), square = binary(use, OP_MULTIPLY, x, x);
  Operand bend = binary(use, OP_MULTIPLY, square, real_literal(slope * 0.044715));
  Operand doubled = binary(use, OP_MULTIPLY, x, binary(use, OP_ADD, bend, real_literal(slope)));
  return gated(use, x, unary(use, OP_SIGMOID, doubled));
}

static Operand softplus(const Use *use) {
  Operand x = float_argument(use);
  Operand small = unary(use, OP_EXP, unary(use, OP_NEGATE, unary(use, OP_ABS, x)));
  return binary(use, OP_ADD, binary(use, OP_MAX, x, real_literal(0)), unary(use, OP_LOG1P, small));
}

// ---- Bits and random numbers

static Operand popcount(const Use *use) {
  const Expr *word = require_word(use->checker, use->arguments[0], "the argument of 'popcount'");
  return word ? counted(use, ir_op(use->checker->ir, OP_POPCOUNT, word)) : FAULTY;
}

static Operand draw(const Use *use, Op op) {
  const Expr *seed = require_integer(use->checker, use->arguments[0], "a seed");
  const Expr *counter = require_integer(use->checker, use->arguments[1], "a counter");
  return seed && counter ? counted(use, ir_op(use->checker->ir, op, seed, counter)) : FAULTY;
}

// Other libraries give normal(0, 1) and uniform(0, 1) another meaning.
static void warn_of_a_fixed_draw(const Use *use) {
  for (int i = 0; i < use->count; i++)
    if (use->arguments[i].kind != OPERAND_LITERAL || type_is_float(use->arguments[i].type)) return;
  diagnostics_add(use->checker->diagnostics,
                  (Diagnostic){.severity = SEVERITY_WARNING,
                               .span = use->span,
                               .message = "this gives the same number everywhere",
                               .hint = "the arguments are a seed and a counter, such as an index; "
                                       "scale and shift the result for another range"});
}

static Operand random_word(const Use *use) { return draw(use, OP_RANDOM); }

static Operand normal(const Use *use) {
  warn_of_a_fixed_draw(use);
  return draw(use, OP_NORMAL);
}

static Operand uniform(const Use *use) {
  warn_of_a_fixed_draw(use);
  Operand digits = binary(use, OP_SHIFT_RIGHT, random_word(use), integer_literal(8));
  if (!digits.kind) return FAULTY;
  return binary(use, OP_MULTIPLY, typed(convert_to(use->checker, digits, TYPE_F32)),
                real_literal(0x1p-24));
}

static const struct {
  Builtin is;
  Operand (*build)(const Use *use);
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

Operand check_builtin(Checker *checker, const Node *call, int number, const Operand *arguments) {
  Use use = {checker, arguments, node_count(call->first), call->span};
  for (int i = 0; i < use.count; i++)
    if (!arguments[i].kind) return FAULTY;
  return builtins[number].build(&use);
}
