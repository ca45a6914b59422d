// The schedule of contractions for sm_90: see compiler/cuda/device/product_group.cuh.
#ifndef TKC_SCHEDULE_PRODUCT_GROUP_H
#define TKC_SCHEDULE_PRODUCT_GROUP_H

#include "compiler/schedule/product/box.h"
#include "compiler/schedule/product/hooks.h"
#include "compiler/schedule/schedule.h"

enum { SHORT_STREAM = 1 << 22, LONG_STREAM = 1 << 27 }; // elements of an operand that is read once

typedef enum { ALONE, HALVES, DEFERRING, TURNS } Teamwork;

typedef struct {
  bool swapped;       // the product's right side is the tile's rows
  int lengths[SIDES]; // of a tile
  int sharing[SIDES]; // how many blocks of a cluster lie along each side
  int parts;          // how many share the depth instead
  Teamwork teamwork;
  int stages, shared_bytes;
  double cycles; // an estimate
  double tile_counts[SIDES], steps;
} GroupShape;

typedef LIST(GroupShape) GroupShapes;

static inline int cluster_size(const GroupShape *shape) {
  return shape->sharing[LEFT] * shape->sharing[RIGHT] * shape->parts;
}

// Whether the GPU, the operands' type and the size of the results allow this schedule.
bool suits_groups(const Product *p);

// The likeliest to be fastest comes first. There are none if the copy engine cannot load the
// operands.
GroupShapes group_shapes(const Product *p, int most);

// The stores that leave as patches through shared memory, from tiles of this shape.
StoreList patched_stores(const Product *p, const GroupShape *shape);

// The epilogue's read that could come in as patches beside those stores, or null.
const Expr *patchable_read(const Product *p, StoreList patched);

// The side's tiles, and which way its operands lie, for a length from group_shapes.
Tiling tile_side(const Product *p, int side, int length, Tiling depth, bool *along_side);

// The bytes that one operand takes in a stage.
static inline int staged_bytes(int length, bool along_side) {
  return 2 * BOX_WIDTH * (along_side ? (length + BOX_WIDTH - 1) / BOX_WIDTH * BOX_WIDTH : length);
}

// Sets the proposal's words and cost.
void propose_groups(const Product *given, const GroupShape *shape, Proposal *proposal);

Function lower_for_groups(const Product *given, const GroupShape *shape);

#endif
