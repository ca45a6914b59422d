// From the IR's integer expressions to those that a plan works out at launch.
#ifndef TKC_IR_FORMULA_H
#define TKC_IR_FORMULA_H

#include "compiler/ir/expr.h"
#include "runtime/plan.h"

// `expr` holds only constants, sizes, strides, negation and + - * // % min max.
Formula formula_of(Arena *arena, const Expr *expr);

#endif
