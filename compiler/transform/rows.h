// Decides which of a statement's indices are rows: those that its reductions have a value for.
#ifndef TKC_TRANSFORM_ROWS_H
#define TKC_TRANSFORM_ROWS_H

#include "compiler/stage/stage.h"

// `stage` is normalised. Puts the rows first, and joins the other indices into one column.
Stage choose_rows(Ir *ir, const Stage *given);

// The same with the indices at `rows`, for a stage whose indices are all rectangular.
Stage with_rows(Ir *ir, const Stage *stage, Levels rows);

// Whether a reduction has so few terms that repeating it is cheaper than sharing it.
bool is_short_reduction(Ir *ir, const Expr *reduction);

// About how many it has, with those of the reductions nested in it.
double reduction_terms(Ir *ir, const Expr *reduction);

// Whether each point of the stage's rows stands alone, with nothing for threads to share.
bool is_map(Arena *arena, const Stage *stage);

#endif
