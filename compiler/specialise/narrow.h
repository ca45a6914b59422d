// Atomics work on 32 bits or more, and a sum is rounded only once. So a scatter into a narrower
// type goes through wide scratch, which holds either the whole target or only what is touched.
#ifndef TKC_SPECIALISE_NARROW_H
#define TKC_SPECIALISE_NARROW_H

#include "compiler/stage/stage.h"

// `atomic` makes the `update`, with a value of the wide type. Appends the stages, of which the last
// but one has the update's own indices.
void add_widened_scatter(Compilation *c, const Tensor *update, Store atomic, StageList *stages);

#endif
