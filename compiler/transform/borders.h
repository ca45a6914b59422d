// A test that keeps a window inside its image may stand around the whole term, as in
// `0 <= i - r ? x[i - r] * w[r] : 0`. Moved onto the image it is padding, which the products take.
// The two differ only if a weight is infinite or NaN, since 0 times that is NaN. So the weights are
// checked, and a last launch, which otherwise ends at once, then runs the statement as written.
#ifndef TKC_TRANSFORM_BORDERS_H
#define TKC_TRANSFORM_BORDERS_H

#include "compiler/stage/stage.h"

// Statements that do the work of the normalised `statement`, or none. They read `made`.
StageList pad_borders(Compilation *c, const Stage *statement, TensorList *made);

#endif
