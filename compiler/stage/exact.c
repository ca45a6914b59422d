#include "compiler/stage/exact.h"

#include "compiler/ir/pattern.h"
#include "compiler/ir/range.h"
#include "compiler/ir/table.h"

#include <math.h>

enum { DEEPEST_LOOK = 6 };

static bool holds(Type wide, Type narrow) {
  return wide == narrow || (type_is_half(wide) && type_is_f8(narrow));
}

static bool has_format(const Expr *value, int format) {
  return value->op == OP_FROM_BITS && value->as.format == format;
}

// A 4-bit float has two digits, so 16 bits hold its product with the scale of MXFP4 or NVFP4.
static bool scales_f4(const Expr *scale, const Expr *value, Type type) {
  if (!has_format(value, FORMAT_F4E2M1) || !type_is_half(type)) return false;
  return has_format(scale, FORMAT_F8E8M0) ? type == TYPE_BF16 : is_exact_in(scale, TYPE_F8E4M3);
}

// A bound on the size of a float that is a sum of whole numbers; otherwise infinity.
static double whole_size(const Expr *value, int depth) {
  const Expr *const *args = value->args;
  if (is_constant(value))
    return value->as.value.real == trunc(value->as.value.real) ? fabs(value->as.value.real)
                                                               : INFINITY;
  if (value->op == OP_CAST && value->as.target == TYPE_F32 && !type_is_float(args[0]->type))
    return fmax(-(double)args[0]->range.low, (double)args[0]->range.high);
  if ((value->op != OP_ADD && value->op != OP_SUBTRACT) || depth == DEEPEST_LOOK) return INFINITY;
  return whole_size(args[0], depth + 1) + whole_size(args[1], depth + 1);
}

static bool is_exact_within(const Expr *value, Type type, const Type *held, int depth) {
  if (value->type != TYPE_F32 || depth == DEEPEST_LOOK) return false;
  const Expr *const *args = value->args;
  double largest_whole = type == TYPE_F16 ? 2048 : type == TYPE_BF16 ? 256 : 1;
  switch (value->op) {
  case OP_READ: return holds(type, held ? held[value->as.tensor->number] : value->as.tensor->type);
  case OP_CONSTANT: return value_cast(value->as.value, TYPE_F32, type).real == value->as.value.real;
  case OP_CAST: return holds(type, value->as.target) || whole_size(value, depth) <= largest_whole;
  case OP_ADD:
  case OP_SUBTRACT: return whole_size(value, depth) <= largest_whole;
  case OP_FROM_BITS:
    return value->as.format == FORMAT_F8E8M0
               ? type == TYPE_BF16
               : value->as.format == FORMAT_F4E2M1 || holds(type, (Type)value->as.format);
  case OP_LOOKUP: {
    ExprList constants = lookup_constants(value);
    FOR_EACH (constant, constants)
      if (!is_exact_within(*constant, type, held, depth)) return false;
    return true;
  }
  case OP_MULTIPLY: return scales_f4(args[0], args[1], type) || scales_f4(args[1], args[0], type);
  case OP_NEGATE:
  case OP_ABS: return is_exact_within(args[0], type, held, depth + 1);
  case OP_SELECT:
  case OP_MIN:
  case OP_MAX:
    return is_exact_within(args[value->count - 2], type, held, depth + 1) &&
           is_exact_within(args[value->count - 1], type, held, depth + 1);
  default: return false;
  }
}

bool is_exact_in(const Expr *value, Type type) { return is_exact_within(value, type, NULL, 0); }

bool is_exact_given(const Expr *value, Type type, const Type *held) {
  return is_exact_within(value, type, held, 0);
}

Type common_half(const Expr *a, const Expr *b) {
  for (Type half = TYPE_F16; half <= TYPE_BF16; half++)
    if (is_exact_in(a, half) && is_exact_in(b, half)) return half;
  return TYPE_COUNT;
}

Type narrowest_type(const Expr *value) {
  for (Type type = TYPE_I8; value->type == TYPE_I32 && type < TYPE_I32; type++)
    if (range_fits(value->range, type)) return type;
  // A store would saturate the infinity that an f8e5m2 may have been read as.
  if (value->op == OP_CAST && type_is_f8(value->as.target)) return value->as.target;
  bool in_f16 = is_exact_in(value, TYPE_F16), in_bf16 = is_exact_in(value, TYPE_BF16);
  return in_f16 == in_bf16 ? value->type : in_f16 ? TYPE_F16 : TYPE_BF16;
}

const Expr *before_rounding(const Expr *value, Type type) {
  bool rounds = value->op == OP_CAST && value->as.target == type && type_is_narrow_float(type) &&
                value->args[0]->type == TYPE_F32;
  return rounds ? value->args[0] : value;
}
