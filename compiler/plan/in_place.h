// Keeps each store from replacing what is still to be read, in the way that is estimated to be
// fastest: rows held in registers, new values gathered and then scattered, or a copy of the old
// version. Only the last serves a later stage that reads the old version.
#ifndef TKC_PLAN_IN_PLACE_H
#define TKC_PLAN_IN_PLACE_H

#include "compiler/plan/planner.h"

StageList protect_what_is_still_read(const Planner *planner, StageList stages);

#endif
