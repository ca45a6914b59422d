// A respelling of a statement that the layouts do better with.
#ifndef TKC_TRANSFORM_RESHAPE_H
#define TKC_TRANSFORM_RESHAPE_H

#include "compiler/stage/stage.h"

// Where groups of a row's points share a result, as under `scale[n // 128]`, makes that row two:
// the group, and the place within it. Blocks in both directions divide two rows.
Stage separate_groups(Ir *ir, const Stage *statement);

#endif
