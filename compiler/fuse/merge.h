// Lets a statement share the launch of an earlier stage that has the same rows and touches the same
// data. What it read of that stage's results is then taken from registers.
#ifndef TKC_FUSE_MERGE_H
#define TKC_FUSE_MERGE_H

#include "compiler/fuse/stage.h"

// `statement` is normalised, and `shaped` is the same with its rows chosen and its reductions cut.
// False if no stage took it.
bool merge_backward(Compilation *c, StageList *stages, const Stage *statement, const Stage *shaped);

// Whether `later` must run after `earlier`.
bool depends_on(Arena *arena, const Stage *later, const Stage *earlier);

// Whether the two read one element of a tensor at each point of `levels`.
bool share_a_read(Arena *arena, const Stage *a, const Stage *b, Levels levels);

#endif
