// A bounds error comes out of a later call, which a replayed CUDA graph never makes. So the float
// that a bad gather gives is NaN, and shows in the results as well.
#ifndef TKC_TRANSFORM_POISON_H
#define TKC_TRANSFORM_POISON_H

#include "compiler/stage/stage.h"

// Any `value` that is no float is left as it is.
const Expr *nan_where(Ir *ir, const Expr *condition, const Expr *value);

// Gives NaN, in place of 0, for each float that data has led outside its tensor.
StageList poison_bad_gathers(Compilation *c, StageList stages);

#endif
