// Size expressions multiplied out, to tell whether two are equal for all sizes. A term under
// // % min or max is an unknown of its own.
#ifndef TKC_IR_POLYNOMIAL_H
#define TKC_IR_POLYNOMIAL_H

#include "compiler/ir/walk.h"

enum { MAX_SIZE_TERMS = 256 };

// Remembers those worked out so far. Start one as `Polynomials all = {.known.arena = arena}`.
typedef struct {
  ExprMap known;
  int64_t terms_made;
} Polynomials;

typedef enum { SIZE_VALID, SIZE_OTHER_OPERATION, SIZE_TOO_MANY_TERMS } SizeVerdict;

SizeVerdict judge_size(Polynomials *all, const Expr *expr);

// Both are valid size expressions.
bool sizes_equal(Polynomials *all, const Expr *a, const Expr *b);

#endif
