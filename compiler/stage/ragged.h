// Guesses at the lengths of ranges whose ends come from data.
#ifndef TKC_STAGE_RAGGED_H
#define TKC_STAGE_RAGGED_H

#include "compiler/stage/stage.h"

// Learns from the dimensions that such ranges step through. A guess belongs to the data that it is
// about, so it stays the same however a plan moves or cuts the range.
void guess_ragged_lengths(Ir *ir, StageList statements);

// The mean of `extent`, or 0 if no data is in it.
double mean_ragged_length(Ir *ir, const Expr *extent);

// Likewise what to lay threads out for, since some ranges are far above the mean.
double ample_ragged_length(Ir *ir, const Expr *extent);

#endif
