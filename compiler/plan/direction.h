// L2 holds the end of what a launch has streamed through. So the next launch over the same tensor
// takes its tiles from the last to the first, and starts with what is still there.
#ifndef TKC_PLAN_DIRECTION_H
#define TKC_PLAN_DIRECTION_H

#include "compiler/plan/share.h"

void alternate_directions(Compilation *c, PartsList launches);

#endif
