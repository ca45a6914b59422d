// Cuts expressions out of a stage into scratch tensors, which earlier stages fill.
#ifndef TKC_FUSE_CUT_H
#define TKC_FUSE_CUT_H

#include "compiler/fuse/stage.h"

typedef LIST(const Tensor *) TensorList;

// A bound on `expr` from above or below that is known at launch, or null.
const Expr *launch_bound(Ir *ir, const Expr *expr, bool above);

// A read of a tensor that holds `expr` at each point of the indices that it uses; `scope` gives
// those by level. A tensor that did not exist yet is added to `made`. Null if the indices' ranges
// cannot be bounded before the launch.
const Expr *cut_out(Compilation *c, const Expr *expr, const Expr *const *scope, TensorList *made);

// Cuts out each reduction that the stage would repeat, or run slowly in single threads. With a
// null `made` it only reuses tensors that exist, and gives false if that is not enough.
bool cut_reductions(Compilation *c, Stage *stage, TensorList *made);

#endif
