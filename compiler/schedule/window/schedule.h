// The schedule for windows: filters, pools, stencils and depthwise convolutions, pipelines of them,
// and their totals. See docs/schedules.md.
#ifndef TKC_SCHEDULE_WINDOW_SCHEDULE_H
#define TKC_SCHEDULE_WINDOW_SCHEDULE_H

#include "compiler/schedule/schedule.h"

extern const Schedule window_schedule;

// How many of the first `count` of `statements` could share one launch, from the first; at least 1.
int pipeline_length(Compilation *c, StageList statements, int count);

// Offers that launch, if one of its tiles fits.
void offer_pipeline(Compilation *c, StageList statements, int count, Offers *offers);

#endif
