// A map may read, at each of its own points, lets that start as a constant and are then scattered
// into, such as masks and counts. It can absorb those stages, so that the lets are never in memory.
#ifndef TKC_TRANSFORM_ABSORB_H
#define TKC_TRANSFORM_ABSORB_H

#include "compiler/stage/stage.h"

// Stage number `reader` of `stages`, with the stages that it absorbs as its steps; and in `taken`,
// which those are. False if it can absorb none.
bool absorb_scatters(Compilation *c, StageList stages, int reader, Stage *absorbing, bool *taken);

#endif
