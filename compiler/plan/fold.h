// Saves the launch of a brief stage, such as one that combines a few partial results, by folding it
// into the one stage that reads what it stores.
#ifndef TKC_PLAN_FOLD_H
#define TKC_PLAN_FOLD_H

#include "compiler/plan/planner.h"

StageList fold_brief_stages(const Planner *planner, StageList stages);

#endif
