// Which narrower types hold a value exactly, so that it can be stored, or go to the tensor cores,
// in one of them.
#ifndef TKC_STAGE_EXACT_H
#define TKC_STAGE_EXACT_H

#include "compiler/ir/kernel.h"

// Whether `type`, a float of 8 or 16 bits, has every value that `value` may take.
bool is_exact_in(const Expr *value, Type type);

// The same, if each tensor's values were known to fit the type that `held` gives by its number.
bool is_exact_given(const Expr *value, Type type, const Type *held);

// A 16-bit type that holds both values exactly, or TYPE_COUNT.
Type common_half(const Expr *a, const Expr *b);

// The same for the two factors of `term`; TYPE_COUNT if it is no product.
static inline Type half_of_term(const Expr *term) {
  return term->op == OP_MULTIPLY ? common_half(term->args[0], term->args[1]) : TYPE_COUNT;
}

// The smallest stored type that holds `value` and is computed as its type. A value that f16 and
// bf16 both hold, such as a small integer, keeps f32 rather than be tied to one.
Type narrowest_type(const Expr *value);

// For one who will round `value` to `type` anyway.
const Expr *before_rounding(const Expr *value, Type type);

#endif
