// Lowers the stages of the chosen candidate to CUDA kernels, and writes the plan that launches
// them.
#ifndef TKC_PLAN_LAUNCHES_H
#define TKC_PLAN_LAUNCHES_H

#include "compiler/plan/candidate.h"
#include "runtime/plan.h"

void write_launches(const Candidate *candidate, Plan *plan);

#endif
