// A rank by its definition: a term's rank is the number of terms before it. That takes time in the
// square of their number, and serves any use at all.
#ifndef TKC_SCHEDULE_RANK_COUNT_H
#define TKC_SCHEDULE_RANK_COUNT_H

#include "compiler/stage/stage.h"

// The same value from plain reductions.
const Expr *rank_by_counting(Ir *ir, const Expr *ranked);

// A ranked search among a few terms, with each pair compared once and no loop; otherwise null.
const Expr *rank_by_comparing(Ir *ir, const Expr *ranked);

#endif
