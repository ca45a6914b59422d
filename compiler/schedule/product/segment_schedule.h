// The schedule of products whose results are reduced in their epilogue.
#ifndef TKC_SCHEDULE_PRODUCT_SEGMENT_SCHEDULE_H
#define TKC_SCHEDULE_PRODUCT_SEGMENT_SCHEDULE_H

#include "compiler/schedule/schedule.h"

extern const Schedule segment_schedule;

#endif
