// Brings what a pass reads into registers before any of it is used, so that the loads are all in
// flight together, and come before the stores that may overwrite them.
#ifndef TKC_CODEGEN_LOADS_H
#define TKC_CODEGEN_LOADS_H

#include "compiler/codegen/tile.h"

// Loads the reads under `roots` that stand outside inner loops, and settles them at the place.
void load_reads(Tile *tile, Place *place, ExprList roots);

#endif
