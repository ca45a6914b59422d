// Scatters that a map has absorbed. Each block keeps its own tile of their targets in shared
// memory, goes through all the updates of its batch, and makes those that land there.
#ifndef TKC_CODEGEN_ABSORBED_H
#define TKC_CODEGEN_ABSORBED_H

#include "compiler/codegen/tile.h"

// Makes the layout's scatters, and settles the tile's reads of their targets.
void make_absorbed_scatters(Tile *tile);

#endif
