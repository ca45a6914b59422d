// A result that is rolled along a row, as by torch.roll, has `(i + k) % N` wherever it had `i`.
// Rolling the store the other way leaves the reductions with plain indices, which tiles can follow.
#ifndef TKC_TRANSFORM_ROLL_H
#define TKC_TRANSFORM_ROLL_H

#include "compiler/stage/stage.h"

// False if no reduction of the normalised `statement` is rolled.
bool roll_the_store(Ir *ir, const Stage *statement, Stage *rolled);

#endif
