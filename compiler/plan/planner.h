// What the planner's passes share while they make one candidate plan.
#ifndef TKC_PLAN_PLANNER_H
#define TKC_PLAN_PLANNER_H

#include "compiler/schedule/schedule.h"

typedef struct {
  Compilation *c;
  bool fuses; // false for the unfused plan, which stores each reduction and merges nothing
  bool is_in_slice;
  double chains_must_beat; // if not 0, chains are formed, and this is the time of the plan without
  int depth;               // how many loops are around the statements
  bool keeps_rows;         // a stage with many rows is not merged into a reduction of them all
  int64_t most_effort;     // once the IR has seen more, first offers win
  int *estimates;          // counts them
} Planner;

static inline bool may_try_alternatives(const Planner *planner) {
  return planner->c->ir->effort < planner->most_effort;
}

#endif
