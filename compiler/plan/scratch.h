// Where each scratch buffer lies in the workspace. Its memory is reused once its last launch is
// done.
#ifndef TKC_PLAN_SCRATCH_H
#define TKC_PLAN_SCRATCH_H

#include "compiler/cuda/function.h"

// Sets the offsets of the buffers that the launches take, and gives the workspace's size.
const Expr *lay_out_scratch(Compilation *c, LaunchList launches);

#endif
