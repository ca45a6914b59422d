// A subscript such as `i ^ 8` or `i & ~8 | k << 3` mixes a few bits of an index, as a butterfly or
// a quantum gate does. This gives those bits dimensions of their own, and the bits between them
// others, along which each point then keeps to its own slice.
#ifndef TKC_TRANSFORM_DIGITS_H
#define TKC_TRANSFORM_DIGITS_H

#include "compiler/stage/stage.h"

// The statements, on views of the tensors that they write. A view has a buffer of its own, so they
// must all run in one launch. Empty if none reads so, or if a view would be of scratch that is
// `needed` after them.
StageList split_into_digits(Compilation *c, StageList statements, BufferList needed);

#endif
