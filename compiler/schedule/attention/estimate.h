// Counts what a chain makes the GPU do.
#ifndef TKC_SCHEDULE_ATTENTION_ESTIMATE_H
#define TKC_SCHEDULE_ATTENTION_ESTIMATE_H

#include "compiler/schedule/attention/chain.h"

Cost chain_cost(Compilation *c, const Chain *chain, const Stage *stage);

#endif
