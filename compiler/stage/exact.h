// Which narrower types hold a value exactly, so that it can be stored, or go to the tensor cores,
// in one of them.
#ifndef TKC_STAGE_EXACT_H
#define TKC_STAGE_EXACT_H

#include "compiler/ir/kernel.h"

// Whether rounding `value` to the 16-bit type `half` would never change it.
bool is_exact_in(const Expr *value, Type half);

// The smallest stored type that holds `value` and is computed as its type. A value that f16 and
// bf16 both hold, such as a small integer, keeps f32 rather than be tied to one.
Type narrowest_type(const Expr *value);

// For one who will round `value` to `type` anyway.
const Expr *before_rounding(const Expr *value, Type type);

#endif
