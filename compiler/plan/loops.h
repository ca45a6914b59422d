// Plans a kernel with loops or chains. The passes take each run of statements between loops' edges
// on its own, so none of them needs to know of loops. A loop's launches are then repeated, or one
// launch runs it, with those of its neighbours that gain by that.
#ifndef TKC_PLAN_LOOPS_H
#define TKC_PLAN_LOOPS_H

#include "compiler/plan/candidate.h"

// Sets the candidate's stages. A chain among the statements parts them as a loop does.
tk_status plan_loops(Candidate *candidate, const Planner *planner, StageList statements);

#endif
