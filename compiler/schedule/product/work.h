// What the three skeletons of contractions do alike, for their estimates.
#ifndef TKC_SCHEDULE_PRODUCT_WORK_H
#define TKC_SCHEDULE_PRODUCT_WORK_H

#include "compiler/schedule/cost.h"
#include "compiler/schedule/product/product.h"

typedef struct {
  double counts[SIDES]; // of tiles, in one batch
  int lengths[SIDES];
  double depth; // with the padding of its last step
} Tiles;

// With each side's indices taken as one axis.
Tiles flat_tiles(const Product *p, const int *lengths, int step);

double tiles_in_all(const Product *p, Tiles tiles);

// Of one sibling, padding included.
double padded_terms(const Product *p, Tiles tiles);

// The traffic, the epilogue and the computed operands, with a block for each tile.
Work product_work(const Product *p, Tiles tiles);

#endif
