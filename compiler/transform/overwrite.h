// A new version of a tensor takes the memory of the old one. That is safe if no later stage reads
// the old one, and the writing stage reads only what its own threads are about to replace.
#ifndef TKC_TRANSFORM_OVERWRITE_H
#define TKC_TRANSFORM_OVERWRITE_H

#include "compiler/stage/stage.h"

bool overwrites_safely(Arena *arena, const Stage *stage, const Store *writer);

// Elsewhere, the old version is first copied to scratch and then read from there.
StageList copy_what_is_still_read(Compilation *c, StageList stages);

#endif
