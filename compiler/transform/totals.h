// Reducing both ways at once. Where one stage works along rows and its neighbour reduces the same
// data down columns, the first keeps running totals of the rows that each block visits, and the
// second is left to combine those few partial rows. The totals may be apart for each value of one
// row index, as for the gradient of a gain that each image or channel has.
#ifndef TKC_TRANSFORM_TOTALS_H
#define TKC_TRANSFORM_TOTALS_H

#include "compiler/stage/stage.h"

// The totals of a row are held in the registers of one block.
enum { SHORTEST_TOTALLED_ROW = 64, LONG_TOTALLED_ROW = 256, LONGEST_TOTALLED_ROW = 16384 };

// False, and both are left alone, if they do not fit together.
bool keep_totals(Compilation *c, Stage *along, Stage *down);

#endif
