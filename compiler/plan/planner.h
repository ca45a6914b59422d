// What the planner's passes share while they make one candidate plan.
#ifndef TKC_PLAN_PLANNER_H
#define TKC_PLAN_PLANNER_H

#include "compiler/schedule/schedule.h"

typedef struct {
  Compilation *c;
  bool fuses; // false for the unfused plan, which stores each reduction and merges nothing
  bool is_in_slice;
  bool keeps_rows; // a stage with many rows is not merged into a reduction of them all
  int *effort;     // estimates that may still go to alternatives; below 0, first offers win
} Planner;

static inline bool may_try_alternatives(const Planner *planner) { return *planner->effort > 0; }

#endif
