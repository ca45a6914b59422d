// A bounds error comes out of a later call, which a replayed CUDA graph never makes. So the float
// that a bad gather gives is NaN, and shows in the results as well.
#ifndef TKC_FUSE_POISON_H
#define TKC_FUSE_POISON_H

#include "compiler/fuse/stage.h"

// The stage with NaN, in place of 0, for each read of a float that data has led outside its tensor.
Stage poison_bad_gathers(Compilation *c, const Stage *stage);

#endif
