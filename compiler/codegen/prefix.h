// The scans of a pass of stores: running values along the column, in linear work.
#ifndef TKC_CODEGEN_PREFIX_H
#define TKC_CODEGEN_PREFIX_H

#include "compiler/codegen/accumulator.h"
#include "compiler/codegen/stores.h"
#include "compiler/stage/scan.h"

typedef struct {
  Tile *tile;
  ScanList scans;
  LIST(Accumulator) carries; // what the earlier tiles of the row come to
  const Expr *lanes;         // where lanes are dealt out: the mask of those whose rows have terms

  bool totals_only;
} Prefixes;

Prefixes prefixes_start(Tile *tile, OutputList outputs);

// For a pass along a ragged column that needs `roots`.
Prefixes ragged_prefixes_start(Tile *tile, const Expr *column, ExprList roots);

// Works out the scans over one tile of the column, and settles them at the place.
void prefixes_step(Prefixes *prefixes, Place *place);

// Leaves the totals of the block's tile in Layout.tile_sums.
void post_tile_totals(Tile *tile, OutputList outputs);

// How many words of Layout.tile_sums a row takes for each value that is scanned, at most, for each
// of its tiles.
enum { WORDS_FOR_A_TILE = 4 };

#endif
