// The rewrites for a store that would replace elements which are still to be read.
#ifndef TKC_TRANSFORM_OVERWRITE_H
#define TKC_TRANSFORM_OVERWRITE_H

#include "compiler/stage/hazard.h"

// Gives a map the rows that keep the writer's reads and writes apart, so that a block reads all
// that it replaces. False if that does not make the stage safe.
bool hold_rows(Ir *ir, const Stage *stage, const Store *writer, Stage *holding);

// Parts the stage in two: the first stores the writer's new values in scratch of the update's size,
// and the second scatters them. Empty if that size is not known at launch.
StageList gather_then_scatter(Compilation *c, const Stage *stage, const Store *writer);

// Gives a later `reader` scratch in place of each of its reads of `old`, and adds that to `saved`.
// False if a read's points cannot be bounded at launch.
bool save_reads(Compilation *c, const Tensor *old, Stage *reader, TensorList *saved);

// Scratch that is defined as all of `old`, and the stage that fills it, which may have no stores.
const Tensor *copy_before(Compilation *c, const Tensor *old, Stage *copying);

// `copies` is a map from the `count` lowest tensor numbers.
Stage read_copies(Ir *ir, const Stage *stage, const Tensor *const *copies, int count);

#endif
