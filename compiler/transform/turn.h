// Gathers and scatters within planes, as of an image whose channels come first. Data picks the
// place in a plane, so neighbouring points touch a sector each, and every plane works the place out
// again. With the planes' index turned last, one place is a run of whole sectors.
#ifndef TKC_TRANSFORM_TURN_H
#define TKC_TRANSFORM_TURN_H

#include "compiler/stage/stage.h"

// The row of the planes that data picks in most often, or null; and how often, for each element.
const Expr *row_of_planes(Ir *ir, const Stage *stage, double *visits);

// Statements that do the work of the normalised `statement` on turned copies of its tensors, or
// none. The copies that must be filled first are added to `made`.
StageList turn_planes_last(Compilation *c, const Stage *statement, TensorList *made);

#endif
