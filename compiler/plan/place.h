// From one stage a statement to one stage a launch. Each statement gets offers from the schedules
// and the transformations. The planner carries each out on a copy of the last few stages, and keeps
// the one whose stages are estimated to be fastest.
#ifndef TKC_PLAN_PLACE_H
#define TKC_PLAN_PLACE_H

#include "compiler/plan/planner.h"

StageList place_statements(const Planner *planner, StageList statements);

#endif
