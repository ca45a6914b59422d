// Fills in the hooks of a product whose tiles need different steps.
#ifndef TKC_SCHEDULE_PRODUCT_SPARSE_H
#define TKC_SCHEDULE_PRODUCT_SPARSE_H

#include "compiler/schedule/product/hooks.h"

enum { TILE_QUEUE_BYTES = 256 };

// Gives what the skeleton takes in place of its number of steps. `tickets` is one zeroed i32.
const Expr *emit_sparse_tiles(Tiled *t, const Tensor *tickets, bool any_along_depth);

// Gives `terms(batch, row tile, column tile)`, which is 0 for a tile that needs no sums, and
// otherwise `count`.
const Expr *emit_needed_terms(Tiled *t, const Expr *count);

// Gives a tk::TileRanges, for a product with a range.
const Expr *emit_tile_ranges(Tiled *t);

// Words for the report.
static inline const char *describe_skipping(const Product *p) {
  return has_range(p) ? ", steps out of range skipped" : ", empty tiles skipped";
}

#endif
