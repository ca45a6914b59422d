// How large a tensor scratch may hold: what is free to it, and four times what the arguments and
// the largest updated let take.
#ifndef TKC_STAGE_LIMIT_H
#define TKC_STAGE_LIMIT_H

#include "compiler/stage/stage.h"

// Of the sizes that are left to run time, it takes the tensor's own to be large and the rest small.
bool fits_scratch(const Compilation *c, const Tensor *tensor);

#endif
