// What all of a block's rows read along the column goes through shared memory, a stretch at a time.
#ifndef TKC_CODEGEN_STAGING_H
#define TKC_CODEGEN_STAGING_H

#include "compiler/codegen/tile.h"

// Finds such reads in the tile's stage, and gives them shared memory if they fit.
void stage_shared_reads(Tile *tile);

// Has a place along `column` take them from there.
void use_staging(const Tile *tile, const Expr *column, Place *place);

// For that place's rewrites. Null if the read is not staged.
const Expr *staged_element(Rewrite *self, const Expr *read);

// At each step of a loop along `column`, brings in the next stretch if it is due.
void refill_staging(Tile *tile, const Expr *column, const Expr *step);

#endif
