// From a checked kernel to a plan.
#ifndef TKC_PLAN_PLAN_H
#define TKC_PLAN_PLAN_H

#include "compiler/ir/facts.h"
#include "compiler/ir/kernel.h"
#include "runtime/base/text.h"
#include "runtime/plan.h"

// Call it inside arena_run on the arena of `ir`, which holds the kernel's nodes and will hold the
// plan. An access that is certain to fall outside its tensor gives TK_ERROR_BOUNDS.
tk_status plan_kernel(Ir *ir, const Kernel *kernel, const Facts *facts, Plan *plan);

#endif
