// Choices that a vector seldom needs: one that picks out a single element of a long row, as a label
// does, and beside that any by an equality that is the same for all lanes, as with a label to
// ignore.
#ifndef TKC_CODEGEN_RARE_H
#define TKC_CODEGEN_RARE_H

#include "compiler/ir/walk.h"

// Replaces `values` with what they are where none of those equalities holds in any of the `lanes`,
// and gives the condition for that. Null, with nothing replaced, if no choice picks out an element.
const Expr *without_rare_choices(Ir *ir, ExprList values, ExprList lanes);

#endif
