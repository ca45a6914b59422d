// Counts what an attention makes the GPU do.
#ifndef TKC_SCHEDULE_ATTENTION_ESTIMATE_H
#define TKC_SCHEDULE_ATTENTION_ESTIMATE_H

#include "compiler/schedule/attention/attention.h"

Cost attention_cost(Compilation *c, const Attention *attention, const Stage *stage);

#endif
