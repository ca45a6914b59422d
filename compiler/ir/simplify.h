// Constructors that simplify, given simplified operands. They take every operation to be total, so
// they may be used only once bounds errors have been written out as expressions of their own.
// They never change a float's value.
#ifndef TKC_IR_SIMPLIFY_H
#define TKC_IR_SIMPLIFY_H

#include "compiler/ir/expr.h"

// A node like `model`, but with these operands.
const Expr *simple_like(Ir *ir, const Expr *model, const Expr *const *args);

// As ir_op and ir_cast.
const Expr *simple(Ir *ir, Op op, ...);
const Expr *simple_cast(Ir *ir, Type target, const Expr *value);

static inline const Expr *plus(Ir *ir, const Expr *a, const Expr *b) {
  return simple(ir, OP_ADD, a, b);
}
static inline const Expr *minus(Ir *ir, const Expr *a, const Expr *b) {
  return simple(ir, OP_SUBTRACT, a, b);
}
static inline const Expr *times(Ir *ir, const Expr *a, const Expr *b) {
  return simple(ir, OP_MULTIPLY, a, b);
}
static inline const Expr *both(Ir *ir, const Expr *a, const Expr *b) {
  return simple(ir, OP_AND, a, b);
}
static inline const Expr *below(Ir *ir, const Expr *a, const Expr *b) {
  return simple(ir, OP_LESS, a, b);
}
static inline const Expr *shifted(Ir *ir, const Expr *a, int64_t amount) {
  return plus(ir, a, ir_integer(ir, amount));
}
static inline const Expr *scaled(Ir *ir, const Expr *a, int64_t factor) {
  return times(ir, a, ir_integer(ir, factor));
}
static inline const Expr *divided(Ir *ir, const Expr *a, int64_t divisor) {
  return simple(ir, OP_FLOOR_DIVIDE, a, ir_integer(ir, divisor));
}
static inline const Expr *divided_up(Ir *ir, const Expr *a, int64_t divisor) {
  return divided(ir, shifted(ir, a, divisor - 1), divisor);
}
static inline const Expr *modulo(Ir *ir, const Expr *a, int64_t divisor) {
  return simple(ir, OP_MODULO, a, ir_integer(ir, divisor));
}

// How many values an index takes: never negative.
const Expr *index_extent(Ir *ir, const Expr *index);

#endif
