// Where the rows are too few to fill the GPU, each block takes a part of their keys. It leaves its
// top, total and product in scratch, and a later stage combines them.
#ifndef TKC_SCHEDULE_ATTENTION_PARTS_H
#define TKC_SCHEDULE_ATTENTION_PARTS_H

#include "compiler/schedule/attention/attention.h"

// Makes the attention, which has a `part`, store what `result` needs. Gives the statement that
// works `result` out from there.
Stage combine_parts(Compilation *c, Attention *attention, const Store *result);

#endif
