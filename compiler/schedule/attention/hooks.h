// Writes the kernel of a chain: the hooks, and a call of the skeleton that runs them.
#ifndef TKC_SCHEDULE_ATTENTION_HOOKS_H
#define TKC_SCHEDULE_ATTENTION_HOOKS_H

#include "compiler/schedule/attention/chain.h"

// The stage's schedule is a Chain.
Function lower_chain(Compilation *c, const Stage *stage);

#endif
