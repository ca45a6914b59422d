#include "compiler/cuda/negation.h"

#include <string.h>

// A u32 stands for a negative number from 2^31 on.
static bool is_never_negative(const Expr *expr) {
  return expr->range.low >= 0 && (expr->type != TYPE_U32 || expr->range.high <= INT32_MAX);
}

// Whether it changes no sign itself, though an operand may.
static bool keeps_signs(const Expr *expr) {
  switch (expr->op) {
  case OP_SUBTRACT: return is_constant(expr->args[1]);
  case OP_MULTIPLY:
    for (int i = 0; i < 2; i++)
      if (is_constant(expr->args[i])) return is_never_negative(expr->args[i]);
    return is_never_negative(expr->args[0]) && is_never_negative(expr->args[1]);
  case OP_FLOOR_DIVIDE:
  case OP_MODULO: return is_never_negative(expr->args[1]);
  case OP_BIT_XOR: return is_never_negative(expr);
  case OP_NEGATE:
  case OP_BIT_NOT:
  case OP_ABS: return false;
  default: return true;
  }
}

// Whether the result is one of the operands. The optimiser makes minima and maxima of `?:` too.
static bool chooses(const Expr *expr) {
  return expr->op == OP_MIN || expr->op == OP_MAX || expr->op == OP_SELECT;
}

bool may_become_negation(const Expr *expr) {
  if (!type_is_integer(expr->type) || expr->op == OP_LOAD || chooses(expr)) return false;
  if (expr->op == OP_LOCAL) return expr->as.local->may_hold_negation;
  for (int i = 0; i < expr->count; i++)
    if (may_become_negation(expr->args[i])) return true;
  return !keeps_signs(expr);
}

// The optimiser may do it in 16 bits, and then read the highest of them as a sign.
static bool drops_high_bits(const Expr *expr) {
  if (expr->op == OP_CAST) return type_info[expr->as.target].bytes <= 2;
  if (expr->op == OP_SHIFT_LEFT || expr->op == OP_BITS || expr->op == OP_FROM_BITS) return true;
  return (expr->op == OP_BIT_AND || expr->op == OP_MODULO) && expr->range.high > INT16_MAX &&
         expr->range.high <= UINT16_MAX;
}

// The optimiser knows nothing of a run-time size, so a sum with one stays in 64 bits, which is
// safe.
static bool stays_wide(const Expr *expr) {
  if (expr->op != OP_ADD && expr->op != OP_SUBTRACT) return expr->op == OP_SIZE;
  return stays_wide(expr->args[0]) != stays_wide(expr->args[1]);
}

bool must_be_opaque(const Expr *expr, int operand) {
  const Expr *value = expr->args[operand];
  bool is_best_term = expr->op == OP_CALL && operand == 1 && strstr(expr->as.function, ".keep_");
  if (!is_best_term && !type_is_integer(expr->type)) return false;
  bool is_compared = (is_best_term || chooses(expr)) && !stays_wide(value);
  return (is_compared || drops_high_bits(expr)) && may_become_negation(value);
}
