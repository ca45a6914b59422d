// Pairs stages that go along rows with those that reduce the same data down columns, where one pass
// is estimated to be faster than two. See compiler/transform/totals.h.
#ifndef TKC_PLAN_TOTALS_H
#define TKC_PLAN_TOTALS_H

#include "compiler/plan/planner.h"

StageList share_column_reductions(const Planner *planner, StageList stages);

#endif
