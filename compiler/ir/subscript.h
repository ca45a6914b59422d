// The simplifier's rules for i64 arithmetic and for comparisons of integers.
#ifndef TKC_IR_SUBSCRIPT_H
#define TKC_IR_SUBSCRIPT_H

#include "compiler/ir/expr.h"

// Each gives `expr` itself where no rule applies.
const Expr *simplify_arithmetic(Ir *ir, const Expr *expr);
const Expr *simplify_comparison(Ir *ir, const Expr *expr);

#endif
