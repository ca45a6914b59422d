// Guesses at the lengths of ranges whose ends come from data.
#ifndef TKC_STAGE_RAGGED_H
#define TKC_STAGE_RAGGED_H

#include "compiler/stage/stage.h"

enum { USUAL_RAGGED_LENGTH = 64 }; // where nothing tells

// Learns from the dimensions that such ranges step through. A guess belongs to the data that it is
// about, so it stays the same however a plan moves or cuts the range.
void guess_ragged_lengths(Ir *ir, StageList statements);

// The guess for a range that is `extent` long, or 0 if no data is in it.
double ragged_length(Ir *ir, const Expr *extent);

#endif
