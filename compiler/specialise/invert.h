// A scatter of products whose subscripts are linear, as in a transposed convolution, is a gather
// too: each element sums the terms that would land on it. That needs no atomics, and is a
// contraction.
#ifndef TKC_SPECIALISE_INVERT_H
#define TKC_SPECIALISE_INVERT_H

#include "compiler/stage/stage.h"

// What `update` adds to the element at `spanning_indices`. Null if it is no such scatter.
const Expr *inverted_scatter(Ir *ir, const Tensor *update);

#endif
