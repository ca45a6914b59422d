// Writes a statement as a chain.
#ifndef TKC_SCHEDULE_ATTENTION_RECOGNISE_H
#define TKC_SCHEDULE_ATTENTION_RECOGNISE_H

#include "compiler/schedule/attention/chain.h"

// `given` has a store whose core uses all its indices, and perhaps that store's bounds check. Fills
// in the chain up to its results, of which it gets one; what it needs stored first goes to `made`.
// Null if that worked, and otherwise why not.
const char *recognise_chain(Compilation *c, const Stage *given, Chain *chain, TensorList *made);

#endif
