// The changes to float arithmetic that the language allows. They are made within one statement,
// before any let is inlined, so that every use of a let sees the same value.
#ifndef TKC_SPECIALISE_ARITHMETIC_H
#define TKC_SPECIALISE_ARITHMETIC_H

#include "compiler/specialise/precision.h"

typedef struct {
  Ir *ir;
  ExprMap shared; // products with more than one use, which are never fused
  const Precision *precision;
  bool fast_math;
} Arithmetic;

Arithmetic arithmetic_for(Ir *ir, ExprList nodes, const Precision *precision, bool fast_math);

// A rewrite's `after`: the form to use for `expr` with these operands, or null for its own.
const Expr *choose_arithmetic(const Arithmetic *arithmetic, const Expr *expr,
                              const Expr *const *args);

// `op` in its faster form.
const Expr *approximately(Ir *ir, Op op, const Expr *const *args);

#endif
