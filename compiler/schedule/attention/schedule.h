// The schedule of fused attention and its relatives: see attention.h.
#ifndef TKC_SCHEDULE_ATTENTION_SCHEDULE_H
#define TKC_SCHEDULE_ATTENTION_SCHEDULE_H

#include "compiler/schedule/schedule.h"

extern const Schedule attention_schedule;

#endif
