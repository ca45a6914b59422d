// Skips tiles under a mask that is no bound on the key. A launch beforehand stores, for each tile
// of queries and keys, whether the mask lets any of its scores through.
#ifndef TKC_SCHEDULE_ATTENTION_OCCUPANCY_H
#define TKC_SCHEDULE_ATTENTION_OCCUPANCY_H

#include "compiler/schedule/attention/attention.h"

// A read of that table for the attention's row and key, or null if one is not worth its launch. A
// new table is added to `made`.
const Expr *find_occupancy(Compilation *c, const Attention *attention, TensorList *made);

// Whether data masks the keys for blocks of rows, each of `least` to `most` of them.
bool masks_blocks_of_rows(Ir *ir, const Attention *attention, int joined, int least, int most);

#endif
