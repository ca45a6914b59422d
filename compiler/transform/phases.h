// A strided transposed convolution tests each tap by a remainder: `(i + 1 - r) % 2 == 0`. The
// points of a row that leave the same remainder, a phase, all take the same taps. So each phase is
// a dense convolution with fewer taps, and no test.
#ifndef TKC_TRANSFORM_PHASES_H
#define TKC_TRANSFORM_PHASES_H

#include "compiler/stage/stage.h"

// Statements that do the work of the normalised `statement`, one for each phase; or none. Where
// phases alternate within a sector of memory, or the statement is an update, they go to scratch and
// a last statement interleaves them.
StageList split_into_phases(Compilation *c, const Stage *statement);

#endif
