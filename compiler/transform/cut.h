// Cuts expressions out of a stage into scratch tensors, which earlier stages fill.
#ifndef TKC_TRANSFORM_CUT_H
#define TKC_TRANSFORM_CUT_H

#include "compiler/stage/stage.h"

// A bound on `expr` from above or below that is known at launch, or null.
const Expr *launch_bound(Ir *ir, const Expr *expr, bool above);

// A read of a tensor that holds `expr` at each point of the indices that it uses; `scope` gives
// those by level. A tensor that did not exist yet is added to `made`. Null if the indices' ranges
// cannot be bounded before the launch.
const Expr *cut_out(Compilation *c, const Expr *expr, const Expr *const *scope, TensorList *made);

typedef struct {
  bool only_repeated; // a reduction that each point has to itself stays a loop in its thread
  bool within_limit;  // so does one that is too large for scratch
} CutRule;

// Cuts out the long reductions that the stage's rows do not share. With a null `made` it only
// reuses tensors that exist, and gives false if that is not enough.
bool cut_reductions(Compilation *c, Stage *stage, CutRule rule, TensorList *made);

// Cuts out each costly part of a normalised statement that lacks an index around it, and so would
// be worked out again at each step of that index.
void cut_repeated_work(Compilation *c, Stage *statement, TensorList *made);

// The same, where a part of so many instructions counts as costly.
void cut_work_over(Compilation *c, Stage *statement, int instructions, TensorList *made);

// The statement with reads for the values that scratch already holds. False if it has none.
bool reuse_stored(Compilation *c, const Stage *statement, Stage *reusing);

#endif
