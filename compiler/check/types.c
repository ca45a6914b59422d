// Which type operands meet in, and the conversions to it.
#include "compiler/check/checker.h"

#include <string.h>

static Type wider(Type a, Type b) {
  if (a == TYPE_BOOL) a = TYPE_I32;
  if (b == TYPE_BOOL) b = TYPE_I32;
  if ((a == TYPE_I32 && b == TYPE_U32) || (a == TYPE_U32 && b == TYPE_I32)) return TYPE_I64;
  return a > b ? a : b;
}

static bool has_own_type(CheckedOperand operand) {
  return operand.kind == OPERAND_TYPED || operand.type == TYPE_BOOL;
}

static Type meet_constant(const Checker *checker, Type type, CheckedOperand constant) {
  if (type_is_float(type)) return type;
  if (constant.type == TYPE_F64) return checker->default_float;
  bool fits = constant.kind == OPERAND_LITERAL &&
              constant.value.integer >= type_info[type].lowest &&
              constant.value.integer <= type_info[type].highest;
  return fits ? type : TYPE_I64;
}

// A number's type, so bool counts as i32. `constant` says that the result is still a constant.
Type common_type(const Checker *checker, const CheckedOperand *operands, int count, bool constant) {
  Type type = constant ? TYPE_I64 : TYPE_COUNT;
  for (int i = 0; i < count; i++)
    if (constant || has_own_type(operands[i]))
      type = wider(type == TYPE_COUNT ? operands[i].type : type, operands[i].type);
  if (type == TYPE_COUNT) type = TYPE_I32;
  for (int i = 0; i < count && !constant; i++)
    if (!has_own_type(operands[i])) type = meet_constant(checker, type, operands[i]);
  return type;
}

// Gives a constant that meets nothing its type.
CheckedOperand settle_type(Checker *checker, CheckedOperand operand) {
  if (!operand.kind) return operand;
  Type type = has_own_type(operand) ? operand.type : common_type(checker, &operand, 1, false);
  CheckedOperand settled = typed(convert_to(checker, operand, type));
  settled.span = operand.span;
  return settled;
}

// To any type, and then on to its computed one.
const Expr *convert_to(Checker *checker, CheckedOperand operand, Type type) {
  if (operand.kind != OPERAND_LITERAL && !is_constant(operand.expr))
    return operand.type == type ? operand.expr : ir_cast(checker->ir, type, operand.expr);
  Value value = operand.kind == OPERAND_LITERAL ? operand.value : operand.expr->as.value;
  return ir_constant(checker->ir, type_info[type].computed, value_cast(value, operand.type, type));
}

const char *type_phrase(Checker *checker, CheckedOperand operand) {
  if (!has_own_type(operand)) return operand.type == TYPE_F64 ? "a float" : "an integer";
  bool vowel = operand.type != TYPE_BOOL && operand.type != TYPE_U32;
  return FORMAT(checker, "%s %s", vowel ? "an" : "a", type_info[operand.type].name);
}

static void report_mismatch(Checker *checker, CheckedOperand operand, const char *what,
                            const char *wanted, const char *hint) {
  report_type(
      checker, operand.span,
      FORMAT(checker, "%s must be %s, but this is %s", what, wanted, type_phrase(checker, operand)),
      hint);
}

bool require_bool(Checker *checker, CheckedOperand operand, const char *what) {
  if (operand.kind && operand.type != TYPE_BOOL)
    report_mismatch(checker, operand, what, "a bool", "compare it, as in 'v != 0'");
  return operand.kind && operand.type == TYPE_BOOL;
}

// As an i64; null if it is at fault.
const Expr *require_integer(Checker *checker, CheckedOperand operand, const char *what) {
  if (!operand.kind) return NULL;
  if (type_is_integer(operand.type)) return convert_to(checker, operand, TYPE_I64);
  const Source *source = checker->file->source;
  bool divides = memchr(source->text + operand.span.start, '/',
                        (size_t)(operand.span.end - operand.span.start));
  const char *hint = "convert it with i64(...)";
  if (operand.type == TYPE_BOOL) hint = "there are no masks: choose with 'condition ? a : b'";
  if (divides) hint = "'/' always gives a float; '//' divides integers";
  report_mismatch(checker, operand, what, "an integer", hint);
  return NULL;
}

// In its own computed type; null if it is at fault.
const Expr *require_word(Checker *checker, CheckedOperand operand, const char *what) {
  if (!operand.kind) return NULL;
  if (type_is_integer(operand.type)) return settle_type(checker, operand).expr;
  report_mismatch(checker, operand, what, "an integer",
                  operand.type == TYPE_BOOL ? "convert it with i32(...)"
                                            : "a float's pattern is bits[f32](x)");
  return NULL;
}

const Expr *require_size(Checker *checker, CheckedOperand operand, const char *what) {
  const Expr *size = require_integer(checker, operand, what);
  if (!size) return NULL;
  SizeVerdict verdict = operand.kind == OPERAND_TYPED ? SIZE_OTHER_OPERATION
                                                      : judge_size(&checker->polynomials, size);
  if (verdict == SIZE_TOO_MANY_TERMS)
    report_limit(checker, operand.span, "multiplied out, this size has more terms", MAX_SIZE_TERMS);
  if (verdict == SIZE_VALID) return size;
  report_at(checker, operand.span, FORMAT(checker, "%s must be a size expression", what),
            "a size expression holds integers and sizes, with + - * // %, min and max");
  return NULL;
}
