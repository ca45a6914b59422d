// From one stage a statement to one stage a launch: gives each its rows, cuts out the reductions
// that need launches of their own, and merges the stages that touch the same data.
#ifndef TKC_FUSE_FUSE_H
#define TKC_FUSE_FUSE_H

#include "compiler/fuse/cut.h"

// Offers a normalised statement to the schedules that take one whole. One that accepts sets
// `stage->schedule`; it may first cut parts out, into `made`. One that refuses may leave a note.
typedef void Claim(Compilation *c, Stage *stage, TensorList *made);

// Comes before the claim. It may give `pieces` to take the statement's place, of which those with a
// schedule are final, and may move work into a stage of its own among `placed`.
typedef bool Recast(Compilation *c, StageList *placed, Stage *statement, StageList *pieces);

StageList fuse(Compilation *c, StageList statements, Recast *recast, Claim *claim);

#endif
