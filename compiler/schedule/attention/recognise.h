// Writes a statement as an attention.
#ifndef TKC_SCHEDULE_ATTENTION_RECOGNISE_H
#define TKC_SCHEDULE_ATTENTION_RECOGNISE_H

#include "compiler/schedule/attention/attention.h"

// `given` has a store whose core uses all its indices, and perhaps that store's bounds check. Fills
// in the attention up to its results, of which it gets one; what it needs stored first goes to
// `made`. Null if that worked, and otherwise why not.
const char *recognise_attention(Compilation *c, const Stage *given, Attention *attention,
                                TensorList *made);

#endif
