// The schedule that runs any stage, by dealing its indices out to blocks, threads and lanes.
#ifndef TKC_SCHEDULE_LAYOUT_SCHEDULE_H
#define TKC_SCHEDULE_LAYOUT_SCHEDULE_H

#include "compiler/codegen/layout.h"
#include "compiler/schedule/schedule.h"

extern const Schedule layout_schedule;

// That of one of its proposals.
const Layout *proposed_layout(const Proposal *proposal);

// An offer that cuts out no tensor which is too large for scratch.
void offer_layout_within_limit(Compilation *c, const Stage *given, Offers *offers);

#endif
