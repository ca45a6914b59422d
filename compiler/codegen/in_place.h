// Orders a row's loads of what it overwrites before its stores. See stage/hazard.h.
#ifndef TKC_CODEGEN_IN_PLACE_H
#define TKC_CODEGEN_IN_PLACE_H

#include "compiler/codegen/tile.h"

// Notes the stage's hazard in the tile, and in the function the buffers that it concerns. `stage`
// is as it was before its rows were joined.
void find_hazards(Tile *tile, const Stage *stage, Function *function);

// If there is a hazard, loads the elements that are the same along a row and that no reduction has
// to find. Places that are made afterwards know them.
void load_row_constants(Tile *tile);

// In a cluster, waits for those loads before the row's first reduction, if that can be the barrier.
void await_row_constants(Tile *tile);

// Once the reductions are done: loads the rest, and waits until all the row's threads have.
void load_before_stores(Tile *tile, Place *resident);

#endif
