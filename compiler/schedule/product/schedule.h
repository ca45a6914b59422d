// The schedule of contractions: offers that bring a statement into its form, and proposals on
// wgmma, on mma.sync or in registers.
#ifndef TKC_SCHEDULE_PRODUCT_SCHEDULE_H
#define TKC_SCHEDULE_PRODUCT_SCHEDULE_H

#include "compiler/schedule/schedule.h"

extern const Schedule product_schedule;

#endif
