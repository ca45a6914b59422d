// The passes of one thread along its rows: each group of reductions that can share one, in order,
// and then the stores.
#ifndef TKC_CODEGEN_PASSES_H
#define TKC_CODEGEN_PASSES_H

#include "compiler/codegen/stores.h"

// `resident` is the place of the whole row where the layout holds it in registers, or null.
void emit_passes(Tile *tile, Place *resident, OutputList outputs);

// The place of the thread's share of one tile of a column.
Place column_place(Tile *tile, const Expr *column, const Expr *tile_number, const Expr *shift);

// How far the row's first vector starts before the row, or null.
const Expr *column_shift(Tile *tile, const Expr *column);

// `helper` with the shape of a row's threads as its template arguments.
const char *row_helper(const Tile *tile, const char *helper);

#endif
