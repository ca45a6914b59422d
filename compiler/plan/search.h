// Which lets to store. It starts from a guess for each, makes the whole plan, and then reverses one
// choice at a time for as long as that makes a plan that is estimated to be faster. The unfused
// plan, which stores every let and reduction and gives each a launch, is always a candidate.
#ifndef TKC_PLAN_SEARCH_H
#define TKC_PLAN_SEARCH_H

#include "compiler/plan/candidate.h"

// `unfused_time` is left alone if that plan is sure to be slower, unless the facts ask to explain.
tk_status find_best_candidate(Ir *ir, const Kernel *kernel, const Facts *facts, Candidate *best,
                              double *unfused_time);

#endif
