// Operators and built-ins: what each takes, the type that it works in, and its node or value.
#include "compiler/check/checker.h"

static OperandKind joint_kind(const CheckedOperand *operands, int count) {
  OperandKind kind = OPERAND_LITERAL;
  for (int i = 0; i < count; i++) {
    if (!operands[i].kind) return OPERAND_FAULTY;
    if (operands[i].kind > kind) kind = operands[i].kind;
  }
  return kind;
}

static bool takes_integers(Op op) {
  return op_info[op].form == FORM_BITWISE || op == OP_FLOOR_DIVIDE || op == OP_MODULO;
}

static bool takes_floats(Op op) {
  return op_info[op].form == FORM_MATH || op_info[op].form == FORM_TEST || op == OP_DIVIDE;
}

static bool keeps_bools(Op op) {
  return op_info[op].form == FORM_LOGICAL || op == OP_EQUAL || op == OP_NOT_EQUAL ||
         op == OP_BIT_NOT || op == OP_BIT_AND || op == OP_BIT_OR || op == OP_BIT_XOR;
}

static const char *hint_for_float(Op op) {
  switch (op) {
  case OP_BIT_XOR: return "'^' is exclusive or; write '**' for a power";
  case OP_FLOOR_DIVIDE: return "for floats, write floor(a / b)";
  case OP_MODULO: return "for floats, write a - b * floor(a / b)";
  default: return NULL;
  }
}

static bool accepts(Checker *checker, Op op, CheckedOperand operand) {
  const char *spelling = op_info[op].spelling;
  if (op_info[op].form == FORM_LOGICAL && operand.type != TYPE_BOOL)
    return require_bool(checker, operand, FORMAT(checker, "an operand of '%s'", spelling));
  if (!takes_integers(op) || !type_is_float(operand.type)) return true;
  report_type(checker, operand.span,
              FORMAT(checker, "'%s' takes integers, but this is %s", spelling,
                     type_phrase(checker, operand)),
              hint_for_float(op));
  return false;
}

static Type working_type(const Checker *checker, Op op, const CheckedOperand *operands,
                         bool constant) {
  int count = op_info[op].operands;
  if (keeps_bools(op) && operands[0].type == TYPE_BOOL && operands[count - 1].type == TYPE_BOOL)
    return TYPE_BOOL;
  Type type = common_type(checker, operands, count, constant);
  if (!takes_floats(op) || type_is_float(type)) return type;
  return constant ? TYPE_F64 : checker->default_float;
}

static CheckedOperand fold(Op op, Type type, const CheckedOperand *operands, Span span) {
  Value values[3];
  for (int i = 0; i < op_info[op].operands; i++)
    values[i] = value_cast(operands[i].value, operands[i].type, type);
  bool tests = op_info[op].form == FORM_COMPARISON || op_info[op].form == FORM_TEST;
  return (CheckedOperand){OPERAND_LITERAL, tests ? TYPE_BOOL : type, span,
                          .value = value_apply(op, type, values)};
}

static CheckedOperand build(Checker *checker, Op op, OperandKind kind, const Expr *const *args,
                            Span span) {
  const Expr *expr = ir_op(checker->ir, op, args[0], args[1], args[2]);
  return (CheckedOperand){kind, expr->type, span, .expr = count_operation(checker, expr, span)};
}

CheckedOperand operate(Checker *checker, Op op, const CheckedOperand *operands, Span span) {
  int count = op_info[op].operands;
  OperandKind kind = joint_kind(operands, count);
  if (!kind) return FAULTY;
  for (int i = 0; i < count; i++)
    if (!accepts(checker, op, operands[i])) return FAULTY;
  Type type = working_type(checker, op, operands, kind != OPERAND_TYPED);
  if (kind == OPERAND_LITERAL) return fold(op, type, operands, span);
  const Expr *args[3] = {0};
  for (int i = 0; i < count; i++) args[i] = convert_to(checker, operands[i], type);
  return build(checker, op, kind, args, span);
}

CheckedOperand operate_on(Checker *checker, Op op, CheckedOperand a, CheckedOperand b, Span span) {
  return operate(checker, op, (CheckedOperand[]){a, b, FAULTY}, span);
}

CheckedOperand choose_side(Checker *checker, CheckedOperand condition, CheckedOperand yes,
                           CheckedOperand no, Span span) {
  const CheckedOperand operands[] = {condition, yes, no};
  OperandKind kind = joint_kind(operands, 3);
  if (!require_bool(checker, condition, "a condition") || !kind) return FAULTY;
  Type type = yes.type == TYPE_BOOL && no.type == TYPE_BOOL
                  ? TYPE_BOOL
                  : common_type(checker, operands + 1, 2, kind != OPERAND_TYPED);
  if (kind == OPERAND_LITERAL) {
    CheckedOperand chosen = condition.value.integer ? yes : no;
    return (CheckedOperand){kind, type, span, .value = value_cast(chosen.value, chosen.type, type)};
  }
  const Expr *args[3];
  for (int i = 0; i < 3; i++) args[i] = convert_to(checker, operands[i], i ? type : TYPE_BOOL);
  return build(checker, OP_SELECT, kind, args, span);
}

// By squaring; `exponent` is not negative.
CheckedOperand raise_to(Checker *checker, CheckedOperand base, int64_t exponent, Span span) {
  if (!base.kind) return FAULTY;
  Type type = common_type(checker, &base, 1, base.kind != OPERAND_TYPED);
  CheckedOperand power = exponent ? base : integer_literal(1);
  if (base.kind == OPERAND_LITERAL)
    power.value = value_cast(power.value, power.type, type);
  else
    power.expr = convert_to(checker, power, type);
  power.kind = base.kind;
  power.type = type;
  for (int bit = 62 - __builtin_clzll((uint64_t)exponent | 1); bit >= 0; bit--) {
    power = operate_on(checker, OP_MULTIPLY, power, power, span);
    if (exponent >> bit & 1) power = operate_on(checker, OP_MULTIPLY, power, base, span);
  }
  return power;
}
