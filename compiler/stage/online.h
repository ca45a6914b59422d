// Online rescaling. If each term of a sum is exp(s - top) times factors without `top`, the maximum
// of s over the same index, then the sum can be taken against a running maximum and rescaled
// whenever that moves. The two reductions then need one pass over the data.
#ifndef TKC_STAGE_ONLINE_H
#define TKC_STAGE_ONLINE_H

#include "compiler/stage/stage.h"

// The maximum that `sum` can follow in this way, or null.
const Expr *followed_maximum(Arena *arena, const Expr *sum);

// If `sum` adds up (x - centre) squared, where the centre comes from the sum of x over the same
// index, gives that sum; otherwise null. Each part of a row can then use its own mean as its
// centre.
const Expr *centring_sum(Arena *arena, const Expr *sum);

#endif
