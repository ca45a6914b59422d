// Lets a launch start while the one before it in the plan is still running.
#ifndef TKC_PLAN_OVERLAP_H
#define TKC_PLAN_OVERLAP_H

#include "compiler/cuda/function.h"

void overlap_launches(Compilation *c, LaunchList launches);

#endif
