// Lets a statement share the launch of an earlier stage that has the same rows and touches the same
// data. What it read of that stage's results is then taken from registers.
#ifndef TKC_TRANSFORM_MERGE_H
#define TKC_TRANSFORM_MERGE_H

#include "compiler/stage/stage.h"

// Stage number `at` with the work of a `statement` that would follow all the `stages`. That is
// normalised, and `shaped` is the same with its rows chosen and its reductions cut. False if the
// two cannot share a launch, or would gain nothing by it.
bool merge_stages(Compilation *c, StageList stages, int at, const Stage *statement,
                  const Stage *shaped, Stage *result);

// Whether `later` must run after `earlier`.
bool depends_on(Arena *arena, const Stage *later, const Stage *earlier);

// Whether the two read one element of a tensor at each point of `levels`.
bool share_a_read(Arena *arena, const Stage *a, const Stage *b, Levels levels);

// Whether both write some buffer.
bool share_a_target(const Stage *a, const Stage *b);

#endif
