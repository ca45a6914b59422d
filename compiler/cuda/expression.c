// An expression as CUDA C. An i64 is worked out as an int wherever its range allows, and C's own
// operators are used wherever the ranges show that they mean what the language's do.
#include "compiler/cuda/printer.h"

#include "compiler/cuda/negation.h"
#include "compiler/ir/pattern.h"
#include "compiler/ir/range.h"
#include "compiler/ir/table.h"

#include <inttypes.h>
#include <math.h>

// C's precedence.
typedef enum {
  LOOSEST,
  CHOICE,
  EITHER,
  BOTH,
  BITWISE,
  COMPARISON,
  SHIFT,
  SUM,
  PRODUCT,
  UNARY,
  ATOM
} Precedence;

typedef struct {
  const char *text;
  Precedence binding;
  bool wide; // it is a long long
} Code;

typedef struct {
  Arena *arena;
  const Signature *signature;
} ExpressionContext;

static const char *within(Arena *arena, Code code, Precedence least) {
  return code.binding >= least ? code.text : JOIN(arena, "(", code.text, ")");
}

static Code widened(Arena *arena, Code code) {
  if (code.wide) return code;
  bool is_literal = code.binding == ATOM && code.text[0] >= '0' && code.text[0] <= '9';
  if (is_literal) return (Code){JOIN(arena, code.text, "LL"), ATOM, true};
  return (Code){JOIN(arena, "(long long)", within(arena, code, UNARY)), UNARY, true};
}

static Code called(Arena *arena, const char *function, const Code *args, int count, bool wide) {
  Text text = {.arena = arena};
  text_add(&text, function);
  text_add(&text, "(");
  for (int i = 0; i < count; i++) {
    if (i) text_add(&text, ", ");
    text_add(&text, args[i].text);
  }
  text_add(&text, ")");
  return (Code){text_string(&text), ATOM, wide};
}

static Code prefixed(Arena *arena, const char *mark, Code code) {
  return (Code){JOIN(arena, mark, within(arena, code, ATOM)), UNARY, code.wide};
}

// Where C's precedence surprises people, the operands get brackets that they do not need.
static Code infixed(Arena *arena, const char *mark, Precedence binding, Code a, Code b) {
  Precedence left = binding, right = binding + 1;
  if (binding == BITWISE || binding == SHIFT) left = right = UNARY;
  if (binding == COMPARISON) left = right = SUM;
  if (binding == EITHER) right = BITWISE;
  if (binding == EITHER && a.binding == BOTH) left = BITWISE;
  const char *text = JOIN(arena, within(arena, a, left), " ", mark, " ", within(arena, b, right));
  return (Code){text, binding, binding > BOTH && binding != COMPARISON && (a.wide || b.wide)};
}

static Code real_constant(Arena *arena, Type type, double value) {
  Code code = {isnan(value) ? "tk::nan()" : "tk::inf()", ATOM, false};
  if (isfinite(value)) {
    Text text = {.arena = arena};
    text_add_real(&text, fabs(value), type == TYPE_F32);
    text_add(&text, type == TYPE_F32 ? "f" : "");
    code.text = text_string(&text);
  } else if (type == TYPE_F64) {
    code = called(arena, "double", &code, 1, false);
  }
  return signbit(value) ? prefixed(arena, "-", code) : code;
}

static Code constant(Arena *arena, const Expr *expr) {
  if (type_is_float(expr->type)) return real_constant(arena, expr->type, expr->as.value.real);
  int64_t value = expr->as.value.integer;
  if (expr->type == TYPE_BOOL) return (Code){value ? "true" : "false", ATOM, false};
  bool wide = expr->type == TYPE_I64 && !range_fits(expr->range, TYPE_I32);
  const char *suffix = wide ? "LL" : expr->type == TYPE_U32 ? "u" : "";
  if (expr->type == TYPE_U32 && value > 4096) // most likely a mask or a pattern
    return (Code){arena_printf(arena, "0x%" PRIx64 "u", value), ATOM, false};
  if (value == (wide ? INT64_MIN : INT32_MIN))
    return (Code){arena_printf(arena, "%" PRId64 "%s - 1", value + 1, suffix), SUM, wide};
  return (Code){arena_printf(arena, "%" PRId64 "%s", value, suffix), value < 0 ? UNARY : ATOM,
                wide};
}

static Code integer_to_float(Arena *arena, const Expr *from, Code code) {
  bool is_small = from->type == TYPE_I32 && range_within(from->range, INT16_MIN, UINT16_MAX);
  const char *function =
      is_small ? arena_printf(arena, "tk::small_to_float<%d>", (int)from->range.low) : "float";
  return called(arena, function, &code, 1, false);
}

static Code cast_to_narrow_float(Arena *arena, const Expr *from, Code code, Type target) {
  if (!type_is_float(from->type) && range_within(from->range, -(1 << 24), 1 << 24)) {
    code = integer_to_float(arena, from, code);
  } else if (from->type != TYPE_F32) {
    if (from->type != TYPE_F64) code = widened(arena, code);
    code = called(arena, "tk::round_to_odd", &code, 1, false);
  }
  return called(arena, arena_printf(arena, "tk::round_to<%s>", type_info[target].cuda), &code, 1,
                false);
}

static bool is_one_conversion(const Expr *expr) {
  return expr->op == OP_CAST && expr->args[0]->type == TYPE_F32 &&
         type_is_integer(expr->as.target) && expr->as.target != TYPE_I64;
}

static Code cast(Arena *arena, const Expr *expr, Code code) {
  const Expr *from = expr->args[0];
  Type target = expr->as.target;
  const char *name = type_info[target].cuda;
  if (type_is_narrow_float(target)) return cast_to_narrow_float(arena, from, code, target);
  if (target == TYPE_F32 && from->type == TYPE_I32) return integer_to_float(arena, from, code);
  if (target == TYPE_BOOL || type_is_float(target)) return called(arena, name, &code, 1, false);
  if (target == TYPE_I64 && from->type == TYPE_I32) return code;
  if (type_is_float(from->type)) {
    code =
        called(arena, arena_printf(arena, "tk::saturate<%s>", name), &code, 1, target == TYPE_I64);
  } else if (target == TYPE_I64) {
    code = widened(arena, code);
  } else {
    code = (Code){arena_printf(arena, "(%s)%s", name, within(arena, code, UNARY)), UNARY, false};
  }
  return type_info[target].bytes < 4 ? called(arena, "int", &code, 1, false) : code;
}

// A template of the device code, whose operands must have one type.
static Code helper(Arena *arena, const Expr *expr, const char *name, Code *args, bool wide) {
  for (int i = 0; i < expr->count; i++) wide |= args[i].wide;
  for (int i = 0; i < expr->count && wide; i++) args[i] = widened(arena, args[i]);
  return called(arena, JOIN(arena, "tk::", name), args, expr->count, wide);
}

static Code integer_sum_or_product(Arena *arena, const Expr *expr, Code *args, bool exact) {
  static const char *const wrapping[OP_COUNT] = {[OP_NEGATE] = "wrap_negate",
                                                 [OP_ADD] = "wrap_add",
                                                 [OP_SUBTRACT] = "wrap_subtract",
                                                 [OP_MULTIPLY] = "wrap_multiply"};
  bool is_i64 = expr->type == TYPE_I64;
  if (expr->type != TYPE_U32 && range_may_wrap(expr) && !(exact && is_i64))
    return helper(arena, expr, wrapping[expr->op], args, is_i64);
  Code *last = &args[expr->count - 1];
  if (is_i64 && !range_fits(expr->range, TYPE_I32) && !args[0].wide) *last = widened(arena, *last);
  if (expr->op == OP_NEGATE) return prefixed(arena, "-", args[0]);
  return infixed(arena, op_info[expr->op].spelling, expr->op == OP_MULTIPLY ? PRODUCT : SUM,
                 args[0], args[1]);
}

static Code integer_division(Arena *arena, const Expr *expr, Code *args) {
  Range a = expr->args[0]->range, b = expr->args[1]->range;
  bool quotient = expr->op == OP_FLOOR_DIVIDE;
  if (a.low >= 0 && b.low > 0)
    return infixed(arena, quotient ? "/" : "%", PRODUCT, args[0], args[1]);
  if (b.low == b.high && b.low > 0 && b.low <= 1 << 30 && !(b.low & (b.low - 1))) {
    int operand = quotient ? __builtin_ctzll((uint64_t)b.low) : (int)b.low - 1;
    return infixed(arena, quotient ? ">>" : "&", quotient ? SHIFT : BITWISE, args[0],
                   (Code){arena_printf(arena, "%d", operand), ATOM, false});
  }
  return helper(arena, expr, quotient ? "floor_divide" : "modulo", args,
                expr->type == TYPE_I64 && b.low < 0);
}

// The result is no wider than the dividend, unless it is the remainder of a negative one.
static Code divided_by_inverse(const ExpressionContext *context, const Expr *expr, const Code *args,
                               const Expr *inverse) {
  Code operands[] = {
      args[0], args[1], {argument_name(context->signature, NULL, inverse), ATOM, true}};
  bool quotient = expr->op == OP_FLOOR_DIVIDE;
  if (!quotient && expr->args[0]->range.low < 0) operands[0] = widened(context->arena, args[0]);
  return called(context->arena, quotient ? "tk::quotient_by" : "tk::remainder_by", operands,
                COUNT_OF(operands), operands[0].wide);
}

static Code shift(Arena *arena, const Expr *expr, Code *args) {
  bool left = expr->op == OP_SHIFT_LEFT;
  bool is_plain = range_within(expr->args[1]->range, 0, 31) && (!left || expr->type == TYPE_U32);
  if (!is_plain)
    return helper(arena, expr, left ? "shift_left" : "shift_right", args, expr->type == TYPE_I64);
  Code code = infixed(arena, op_info[expr->op].spelling, SHIFT, args[0], args[1]);
  code.wide = args[0].wide;
  return code;
}

static Code on_integers(Arena *arena, const Expr *expr, Code *args, bool exact) {
  const char *spelling = op_info[expr->op].spelling;
  switch (expr->op) {
  case OP_FLOOR_DIVIDE:
  case OP_MODULO: return integer_division(arena, expr, args);
  case OP_SHIFT_LEFT:
  case OP_SHIFT_RIGHT: return shift(arena, expr, args);
  case OP_BIT_NOT: return prefixed(arena, spelling, args[0]);
  case OP_BIT_AND:
  case OP_BIT_OR:
  case OP_BIT_XOR: return infixed(arena, spelling, BITWISE, args[0], args[1]);
  case OP_ABS:
    if (expr->args[0]->range.low >= 0) return args[0];
    return helper(arena, expr, spelling, args, expr->type == TYPE_I64);
  case OP_MIN:
  case OP_MAX: return helper(arena, expr, spelling, args, false);
  default: return integer_sum_or_product(arena, expr, args, exact);
  }
}

static Code on_bools(Arena *arena, const Expr *expr, const Code *args) {
  switch (expr->op) {
  case OP_NOT:
  case OP_BIT_NOT: return prefixed(arena, "!", args[0]);
  case OP_AND:
  case OP_BIT_AND:
  case OP_MIN: return infixed(arena, "&&", BOTH, args[0], args[1]);
  case OP_BIT_XOR: return infixed(arena, "!=", COMPARISON, args[0], args[1]);
  default: return infixed(arena, "||", EITHER, args[0], args[1]);
  }
}

static Code on_floats(Arena *arena, const Expr *expr, Code *args) {
  const char *name = op_info[expr->op].spelling;
  if (expr->as.approximate)
    return helper(arena, expr,
                  JOIN(arena, expr->as.absolute ? "absolute_" : "fast_",
                       expr->op == OP_DIVIDE ? "divide" : name),
                  args, false);
  switch (expr->op) {
  case OP_NEGATE: return prefixed(arena, name, args[0]);
  case OP_ADD:
  case OP_SUBTRACT: return infixed(arena, name, SUM, args[0], args[1]);
  case OP_MULTIPLY:
  case OP_DIVIDE: return infixed(arena, name, PRODUCT, args[0], args[1]);
  case OP_MIN:
  case OP_MAX:
  case OP_SIGMOID: return helper(arena, expr, name, args, false);
  case OP_SIN:
  case OP_COS:
  case OP_ERFC:
    if (expr->type == TYPE_F32) return helper(arena, expr, name, args, false);
    break;
  case OP_ABS: name = "fabs"; break;
  case OP_ROUND: name = "rint"; break;
  default: break;
  }
  if (expr->type == TYPE_F32) name = JOIN(arena, name, "f");
  return called(arena, name, args, expr->count, false);
}

static Code chosen(Arena *arena, Code condition, Code yes, Code no) {
  const char *text = arena_printf(arena, "%s ? %s : %s", within(arena, condition, EITHER),
                                  within(arena, yes, EITHER), within(arena, no, CHOICE));
  return (Code){text, CHOICE, yes.wide || no.wide};
}

// What is stored in fewer bytes than it is computed in.
static Code as_computed(Arena *arena, Code code, Type stored) {
  if (type_info[stored].computed == stored) return code;
  return called(arena, type_info[type_info[stored].computed].cuda, &code, 1, false);
}

static Code load(const ExpressionContext *context, const Expr *expr, const Code *args) {
  Arena *arena = context->arena;
  const Tensor *tensor = expr->as.tensor;
  const char *name = argument_name(context->signature, tensor->buffer, NULL);
  Code code = {JOIN(arena, name, "[", args[0].text, "]"), ATOM, expr->type == TYPE_I64};
  code = as_computed(arena, code, tensor->type);
  if (is_integer(expr->args[1], 1)) return code;
  return chosen(arena, args[1], code, constant(arena, &(Expr){OP_CONSTANT, .type = expr->type}));
}

static Code address(const ExpressionContext *context, const Expr *expr, Code offset) {
  Code base = {argument_name(context->signature, expr->as.tensor->buffer, NULL), ATOM, false};
  return is_integer(expr->args[0], 0) ? base : infixed(context->arena, "+", SUM, base, offset);
}

static Code local(Arena *arena, const Expr *expr, const Code *args) {
  const char *text = expr->as.local->name;
  for (int i = 0; i < expr->count; i++) text = JOIN(arena, text, "[", args[i].text, "]");
  return (Code){text, ATOM, expr->as.local->wide};
}

static Code on_bits(Arena *arena, const Expr *expr, Code code) {
  bool wide = expr->type == TYPE_I64;
  if (expr->op == OP_POPCOUNT) {
    bool of_i64 = expr->args[0]->type == TYPE_I64;
    return called(arena, of_i64 ? "__popcll" : "__popc", &code, 1, false);
  }
  const TypeInfo *format = format_info(expr->as.format);
  const char *computed = type_info[expr->type].cuda;
  if (expr->op == OP_FROM_BITS) {
    code = called(arena, JOIN(arena, "tk::from_bits<", format->cuda, ">"), &code, 1, wide);
    return computed == format->cuda ? code : called(arena, computed, &code, 1, wide);
  }
  code = called(arena, JOIN(arena, "static_cast<", format->cuda, ">"), &code, 1, false);
  return called(arena, JOIN(arena, "tk::to_bits<", computed, ">"), &code, 1, wide);
}

// A template cannot take floats, so the table is given as bit patterns.
static Code lookup(Arena *arena, const Expr *expr, Code subscript) {
  const TypeInfo *type = &type_info[expr->type];
  Text function = {.arena = arena};
  text_printf(&function, "tk::lookup<%s, unsigned%s", type->cuda,
              type->bytes == 8 ? " long long" : "");
  ExprList constants = lookup_constants(expr);
  FOR_EACH (constant, constants)
    text_printf(&function, ", %#" PRIx64,
                value_bits((*constant)->as.value, (int)expr->type).integer);
  text_add(&function, ">");
  return called(arena, text_string(&function), &subscript, 1, expr->type == TYPE_I64);
}

static Code special(const ExpressionContext *context, const Expr *expr, Code *args) {
  Arena *arena = context->arena;
  bool is_i64 = expr->type == TYPE_I64;
  switch (expr->op) {
  case OP_CONSTANT: return constant(arena, expr);
  case OP_SIZE:
  case OP_GIVEN:
  case OP_SCALAR:
  case OP_STRIDE: return (Code){argument_name(context->signature, NULL, expr), ATOM, is_i64};
  case OP_CAST: return cast(arena, expr, args[0]);
  case OP_SELECT: return chosen(arena, args[0], args[1], args[2]);
  case OP_BITS:
  case OP_FROM_BITS:
  case OP_POPCOUNT: return on_bits(arena, expr, args[0]);
  case OP_RANDOM:
  case OP_NORMAL:
    return called(arena, JOIN(arena, "tk::", op_info[expr->op].spelling), args, 2, false);
  case OP_LOOKUP: return lookup(arena, expr, args[0]);
  case OP_LOAD: return load(context, expr, args);
  case OP_ADDRESS: return address(context, expr, args[0]);
  case OP_LOCAL: return local(arena, expr, args);
  case OP_CALL:
    if (expr->as.function[0] != '.')
      return called(arena, expr->as.function, args, expr->count, is_i64);
    return called(arena, JOIN(arena, args[0].text, expr->as.function), args + 1, expr->count - 1,
                  is_i64);
  default:
    arena_abandon(arena,
                  fail(TK_ERROR_INTERNAL, "a %s was not lowered", op_info[expr->op].spelling));
  }
}

// Offsets lie within tensors, and so do their terms. What is divided or clamped may have wrapped.
static bool is_exact_operand(const Expr *expr, int operand, bool exact) {
  if (expr->op == OP_LOAD || expr->op == OP_ADDRESS) return operand == 0;
  Op op = expr->op;
  return exact && expr->type == TYPE_I64 &&
         (op == OP_ADD || op == OP_SUBTRACT || op == OP_MULTIPLY || op == OP_NEGATE);
}

static Code code_of(const ExpressionContext *context, const Expr *expr, bool exact);

// The instruction that converts can round too.
static Code float_to_integer(const ExpressionContext *context, const Expr *cast) {
  bool rounds = cast->args[0]->op == OP_ROUND;
  Code real = code_of(context, rounds ? cast->args[0]->args[0] : cast->args[0], false);
  const char *function = JOIN(context->arena, "tk::float_to_integer<",
                              type_info[cast->as.target].cuda, rounds ? ", true>" : ">");
  return called(context->arena, function, &real, 1, false);
}

// The emitter has cut the DAG into shallow trees.
static Code code_of(const ExpressionContext *context, const Expr *expr, bool exact) {
  Arena *arena = context->arena;
  if (is_one_conversion(expr)) return float_to_integer(context, expr);
  Code *args = NEW_ARRAY(arena, Code, expr->count);
  for (int i = 0; i < expr->count; i++) {
    args[i] = code_of(context, expr->args[i], is_exact_operand(expr, i, exact));
    if (must_be_opaque(expr, i)) args[i] = called(arena, "tk::opaque", &args[i], 1, args[i].wide);
  }
  OpForm form = op_info[expr->op].form;
  if (form == FORM_SPECIAL || form == FORM_REDUCTION) return special(context, expr, args);
  if (form == FORM_COMPARISON)
    return infixed(arena, op_info[expr->op].spelling, COMPARISON, args[0], args[1]);
  if (type_is_float(expr->args[0]->type)) return on_floats(arena, expr, args);
  bool divides = expr->op == OP_FLOOR_DIVIDE || expr->op == OP_MODULO;
  const Expr *inverse = divides ? map_get(&context->signature->inverses, expr->args[1]) : NULL;
  if (inverse) return divided_by_inverse(context, expr, args, inverse);
  return expr->type == TYPE_BOOL ? on_bools(arena, expr, args)
                                 : on_integers(arena, expr, args, exact);
}

void cuda_expression(Printer *printer, const Expr *expr, bool exact) {
  text_add(
      printer->text,
      code_of(&(ExpressionContext){printer->text->arena, printer->signature}, expr, exact).text);
}
