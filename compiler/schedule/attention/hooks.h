// Writes the kernel of an attention: the hooks, and a call of the skeleton that runs them.
#ifndef TKC_SCHEDULE_ATTENTION_HOOKS_H
#define TKC_SCHEDULE_ATTENTION_HOOKS_H

#include "compiler/schedule/attention/attention.h"

// The stage's form is an Attention.
Function lower_attention(Compilation *c, const Stage *stage);

#endif
