// Lets a chain check the bounds of its keys on the way, such as those of a page table.
#ifndef TKC_SCHEDULE_ATTENTION_CHECKS_H
#define TKC_SCHEDULE_ATTENTION_CHECKS_H

#include "compiler/schedule/attention/chain.h"

// A fault in terms of the chain's key and batch. It is set at some key that the chain takes exactly
// if `fault` is set. Null if there is no such form.
const Expr *fault_of_a_key(Ir *ir, const Chain *chain, const Expr *fault);

#endif
