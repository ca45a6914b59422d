// A let that is read within ragged rows has a gradient at each pair of a row and a term, under the
// guard that the term lies in the row. To sum that over the rows would search them all for each
// term. So the guard becomes the term's range again, and each row scatters its own terms.
#ifndef TKC_GRADIENT_RAGGED_H
#define TKC_GRADIENT_RAGGED_H

#include "compiler/gradient/transpose.h"

// Whether rows with these bounds likely share no terms. Otherwise they may be the windows of an
// attention, whose gradient `value` the tensor cores had better sum under a mask.
bool are_rows_apart(Arena *arena, const Expr *low, const Expr *end, const Expr *value);

// Gives the level that the index had which has got such a range; or none.
Levels restore_ragged_range(Ir *ir, Scatter *terms);

#endif
