// Keeps each store from replacing what is still to be read, in the way that is estimated to be
// fastest: rows held in registers, new values gathered and then scattered, or a copy of the old
// version. A later stage that reads the old version gets a copy of what it reads, or of all of it.
#ifndef TKC_PLAN_IN_PLACE_H
#define TKC_PLAN_IN_PLACE_H

#include "compiler/plan/planner.h"

StageList protect_what_is_still_read(const Planner *planner, StageList stages);

// What a copy will add to a stage with a skeleton, which cannot be rewritten in any other way.
double time_of_copies(const Planner *planner, const Stage *stage);

// So before that, offers to gather and scatter a statement with a reduction over its own target.
void offer_gathering(const Planner *planner, const Stage *statement, StageList placed,
                     Offers *offers);

#endif
