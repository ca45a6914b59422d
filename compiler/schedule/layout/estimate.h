// Counts what a layout makes the GPU do.
#ifndef TKC_SCHEDULE_LAYOUT_ESTIMATE_H
#define TKC_SCHEDULE_LAYOUT_ESTIMATE_H

#include "compiler/schedule/cost.h"
#include "compiler/schedule/layout/layouts.h"

Cost layout_cost(const Survey *survey, const Layout *layout);

#endif
