// Turns an update into stores: plain ones where no two points meet in an element, a reduction
// where the points that meet are whole indices, and atomic ones otherwise.
#ifndef TKC_SPECIALISE_UPDATE_H
#define TKC_SPECIALISE_UPDATE_H

#include "compiler/stage/stage.h"

// `update` is specialised. Appends the stages that make it, and gives the place of the one that
// evaluates it.
int add_update_stages(Compilation *c, const Tensor *update, StageList *stages);

#endif
