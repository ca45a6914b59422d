// Which schedule runs a stage that no skeleton has claimed, and whether to divide the stage first.
#ifndef TKC_SCHEDULE_CHOOSE_H
#define TKC_SCHEDULE_CHOOSE_H

#include "compiler/fuse/split.h"
#include "compiler/loop/layout.h"

// False if the stage is best left whole.
bool choose_split(Compilation *c, const Stage *stage, Split *split);

// It may rewrite the stage to suit the layout.
Layout choose_layout(Compilation *c, Stage *stage);

// The schedule's name and what it decided, in words.
const char *describe_layout(Arena *arena, const Layout *layout);

#endif
