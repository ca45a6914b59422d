// From a checked kernel to one stage for each statement that stores something. It puts in the sizes
// that are known, writes out the bounds checks, inlines the lets that are not worth storing, and
// simplifies.
#ifndef TKC_FUSE_SPECIALISE_H
#define TKC_FUSE_SPECIALISE_H

#include "compiler/fuse/stage.h"

// Fails with TK_ERROR_BOUNDS if an access is certain to fall outside its tensor.
tk_status specialise(Compilation *c, StageList *stages);

#endif
