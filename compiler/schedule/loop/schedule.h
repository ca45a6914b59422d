// Runs loops or a chain in one launch, with their state on chip as far as it fits. See
// docs/schedules.md.
#ifndef TKC_SCHEDULE_LOOP_SCHEDULE_H
#define TKC_SCHEDULE_LOOP_SCHEDULE_H

#include "compiler/schedule/loop/nest.h"
#include "compiler/schedule/schedule.h"

// Sets `stage` to one launch of the region. False if there can be none. With
// `is_needed`, all of the GPU may be one team, which runs any loop but is seldom the fastest way.
// `like`, unless null, is such a stage for part of the region, and narrows the search.
bool offer_one_launch(Compilation *c, const Region *region, bool is_needed, const Stage *like,
                      Stage *stage);

#endif
