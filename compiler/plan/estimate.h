// The time of a stage: that of its schedule's proposal, or of its best split into several launches.
#ifndef TKC_PLAN_ESTIMATE_H
#define TKC_PLAN_ESTIMATE_H

#include "compiler/plan/planner.h"

const Schedule *schedule_of(const Stage *stage);

// The launch that comes before one whose proposal needs this scratch zeroed.
Stage zeroing_stage(Compilation *c, const Tensor *scratch);

// That of variant 0, for the stage undivided. It costs nothing once the stage has been estimated.
Proposal likeliest_proposal(Compilation *c, const Stage *stage);

// In microseconds. Each stage remembers its own.
double stage_time(const Planner *planner, Stage *stage);
double total_time(const Planner *planner, StageList stages);

// The same for stages that will be launched as they are.
double launch_time(const Planner *planner, StageList stages);

// Replaces each stage with its best split, if that is faster.
StageList split_stages(const Planner *planner, StageList stages);

#endif
