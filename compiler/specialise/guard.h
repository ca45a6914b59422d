// Both sides of a choice may be computed. That is harmless, except for a loop whose bounds are
// data: where the guard fails they may be garbage, and the loop all but endless.
#ifndef TKC_SPECIALISE_GUARD_H
#define TKC_SPECIALISE_GUARD_H

#include "compiler/ir/rewrite.h"

// Whether data can make the range very long.
bool is_open_ended(Ir *ir, const Expr *index);

// `value`, with its open-ended reductions empty where `condition` is false.
const Expr *guard_ranges(Ir *ir, const Expr *value, const Expr *condition);

// The operands of `op`, with those that it evaluates lazily so guarded.
const Expr *const *guard_operands(Ir *ir, Op op, const Expr *const *args);

#endif
