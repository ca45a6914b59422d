// Lets a stage work out for itself what it reads of an earlier one's results.
#ifndef TKC_TRANSFORM_FOLD_H
#define TKC_TRANSFORM_FOLD_H

#include "compiler/stage/stage.h"

// Whether all that the stage does is to fill scratch, with a plain value at each element.
bool only_fills_scratch(Ir *ir, const Stage *stage);

// `consumer` with the values of such a `producer` in place of its reads of them.
Stage fold_stage(Ir *ir, const Stage *producer, const Stage *consumer);

#endif
