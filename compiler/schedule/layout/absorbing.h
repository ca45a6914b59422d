// The schedule of a map that has absorbed scatters, which are its steps.
#ifndef TKC_SCHEDULE_LAYOUT_ABSORBING_H
#define TKC_SCHEDULE_LAYOUT_ABSORBING_H

#include "compiler/schedule/schedule.h"

extern const Schedule absorbing_schedule;

// Whether shared memory holds a useful tile of all the steps' targets.
bool absorbed_lets_fit(const Stage *stage);

#endif
