// An outline is what expressions have in common that differ only in their indices.
#ifndef TKC_IR_OUTLINE_H
#define TKC_IR_OUTLINE_H

#include "compiler/ir/walk.h"

// A constant that stands for the outline of `expr`. `known` holds those of its operands.
const Expr *outline_hash(Ir *ir, const ExprMap *known, const Expr *expr);

#endif
