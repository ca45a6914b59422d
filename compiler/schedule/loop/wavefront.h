// Two loops that fill a table from each cell's neighbours, as in aligning two sequences, can fill
// all the cells of a diagonal at once. This makes them one loop over the diagonals.
#ifndef TKC_SCHEDULE_LOOP_WAVEFRONT_H
#define TKC_SCHEDULE_LOOP_WAVEFRONT_H

#include "compiler/schedule/loop/nest.h"

// The steps have no parts yet. False if they have no such pair of loops.
bool skew_loops(Ir *ir, Steps steps);

#endif
