#ifndef TKC_PLAN_ABSORB_H
#define TKC_PLAN_ABSORB_H

#include "compiler/plan/planner.h"

// Lets maps make the scatters that only they read, where that is faster than launching those.
StageList absorb_small_scatters(const Planner *planner, StageList stages);

#endif
