// Once its readers have been merged into the stage that writes it, scratch need not be written. Nor
// need a tensor that a later stage replaces, such as the zeros under a scatter that is summed in
// f32.
#ifndef TKC_TRANSFORM_DEAD_H
#define TKC_TRANSFORM_DEAD_H

#include "compiler/stage/stage.h"

StageList drop_dead_stores(Compilation *c, StageList stages);

// The same before placing, so that no skeleton is fitted to a product that only its epilogue reads.
StageList drop_joined_stores(Compilation *c, StageList statements);

#endif
