// How sm_90's TMA addresses the tiles of a contraction's operands and outputs.
#ifndef TKC_SCHEDULE_PRODUCT_BOX_H
#define TKC_SCHEDULE_PRODUCT_BOX_H

#include "compiler/schedule/product/tiling.h"

enum { BOX_WIDTH = 64 }; // 16-bit elements in a row of shared memory

typedef struct {
  View view;
  const Expr *corner[MAX_MAP_RANK]; // in the stage's indices
} TmaBox;

// The depth as axes, whose boxes make a step. Most often only the last has a box above 1.
TileAxes depth_tiling(const Product *p);

// A side's indices, joined into as few axes as its operands allow. The boxes are the least that
// suit.
TileAxes side_axes(const Product *p, int side);

// The same with the boxes that cover it in the fewest tiles of `length` points.
TileAxes with_boxes(Ir *ir, TileAxes axes, int length, int least_inner_box);

// These give null, or why TMA cannot do it, to follow the tensor's name. An operand's box is a
// whole tile or, if it lies `along_side`, BOX_WIDTH of the tile's rows.
const char *operand_box(const Product *p, const Expr *operand, TileAxes side, TileAxes depth,
                        bool along_side, TmaBox *box);
const char *patch_box(const Product *p, const Store *store, TileAxes rows, TileAxes columns,
                      TmaBox *box);

// Whether each of the side's operands has a box in these tiles. One that is no read is then a
// choice, the same for a whole tile, between others that have.
bool has_boxes(const Product *p, int side, TileAxes tiling, TileAxes depth, bool along_side);

// Whether TMA can load all the side's operands, and which way they then lie.
bool can_copy_side(const Product *p, int side, TileAxes depth, bool *along_side);

// Whether the stage holds a product for the tensor cores, all of whose operands TMA can load.
bool can_copy_operands(Compilation *c, const Stage *stage);

const Expr *box_corner(Spot *spot, const TmaBox *box);

#endif
