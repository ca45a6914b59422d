// Arithmetic on floats and conditions as a person would write it: no factor of 1, no double
// negative, and no condition stated twice.
#ifndef TKC_GRADIENT_ALGEBRA_H
#define TKC_GRADIENT_ALGEBRA_H

#include "compiler/ir/simplify.h"
#include "compiler/ir/walk.h"

static inline bool is_true(const Expr *condition) { return is_integer(condition, 1); }
static inline bool is_false(const Expr *condition) { return is_integer(condition, 0); }

const Expr *real_negation(Ir *ir, const Expr *a);
const Expr *real_sum(Ir *ir, const Expr *a, const Expr *b);
const Expr *real_product(Ir *ir, const Expr *a, const Expr *b);
const Expr *real_quotient(Ir *ir, const Expr *a, const Expr *b);

// As simple_like, by the four above.
const Expr *real_like(Ir *ir, const Expr *model, const Expr *const *args);

// `guard ? value : 0`
const Expr *guarded(Ir *ir, const Expr *guard, const Expr *value);

typedef struct {
  bool is_negative;
  ExprList above, below; // the line
} SignedFactors;

SignedFactors factors_of(Arena *arena, const Expr *product);
const Expr *product_of_factors(Ir *ir, Type type, SignedFactors factors);

// The operands of a chain of `&&`, in the order in which they are evaluated. `true` has none.
ExprList conjuncts_of(Arena *arena, const Expr *condition);
const Expr *conjoin(Ir *ir, const Expr *first, const Expr *second);
const Expr *opposite(Ir *ir, const Expr *condition);

// An ordering of integers with no term subtracted on either side.
const Expr *balanced(Ir *ir, const Expr *comparison);

// An Enter that lists reads but not their subscripts.
bool outside_reads(const Expr *expr, const void *context);

bool has_read(Arena *arena, const Expr *expr);
bool is_size_expression(Arena *arena, const Expr *expr);
bool is_made_of_sizes(Arena *arena, const Expr *expr); // and constants, of any type

#endif
