// The hooks that the skeletons of contractions have in common.
#ifndef TKC_SCHEDULE_PRODUCT_HOOKS_H
#define TKC_SCHEDULE_PRODUCT_HOOKS_H

#include "compiler/codegen/shape.h"
#include "compiler/schedule/product/tiling.h"

typedef LIST(const Store *) StoreList;

// A contraction cut into tiles, and the kernel that is being built for it.
typedef struct {
  const Product *p;
  TileAxes batch, depth, sides[SIDES];
  int spare_tiles[SIDES];   // past the last, which a cluster may reach
  const Expr *patched_read; // whose values the skeleton hands to `epilogue` after the sums
  const Expr *fault; // where a thread's epilogues gather their bounds errors, if they may have any
  const char *state; // the CUDA type of a running result
  SkeletonShape shape;
  Function function;
  Emitter e;
} Tiled;

// With each list of indices taken as one axis.
Tiled *tiled_start(const Product *p, int rows, int columns, int depth);

int tile_length(TileAxes tiling);
const Expr *tile_total(const Tiled *t);

// LoaderParameters of hooks.
const Expr *counter(Ir *ir, const char *name, const Expr *count);
const Expr *typed_parameter(Ir *ir, const char *name, const char *type); // as CUDA spells it
const Expr *tile_parameter(const Tiled *t, const char *name, int side);

// An array of `element`, which CUDA spells so, or of `lanes` of them if that is not 0.
const Expr *array_parameter(Ir *ir, const char *name, Type type, const char *element, int lanes);

// Element [i] of an array, or [i][lane] if there is a lane.
const Expr *array_item(Ir *ir, const Expr *array, int i, const Expr *lane);

// The parameters that say where a hook stands in the results. Columns count in runs of `lanes`.
typedef struct {
  const Expr *batch, *row_tile, *column_tile, *row, *column;
} Point;

Point point_parameters(const Tiled *t, const char *column_name, int lanes);
Spot *spot_at(Tiled *t, Point at, int lanes);

// Gives `epilogue(batch, row tile, column tile, row, run of columns, sums, out)`. It makes the
// stage's stores, but leaves the values of those in `handed_back` in `out`; if that is null, there
// is no such parameter. A product in segments gets emit_segment_epilogue's hook instead.
const Expr *emit_epilogue(Tiled *t, int lanes, const StoreList *handed_back);

// Takes back the last hook, which turned out not to apply. Gives null.
const Expr *withdraw_hook(Tiled *t);

// Makes all the stage's stores, at each lane.
void store_at_spot(Spot *spot, const Stage *stage);

// Stores `value` as one element.
void store_element(Spot *spot, const Store *store, const Expr *value);

// Whether a thread's `points` results would make too much code if they were all unrolled.
bool needs_rolled_epilogue(const Product *p, int points);

// The fields that every skeleton's shape has for a side.
SkeletonShape side_shape(const Tiled *t, int side, int length, bool along_side);

static inline const char *side_name(int side) { return side == LEFT ? "Left" : "Right"; }

// Runs the skeleton of `t->shape` on the counts of tiles and then `hooks`, and gives the kernel.
Function call_skeleton(Tiled *t, const char *skeleton, const Expr *const *hooks, int count);

// How much longer a multiprocessor takes for having too few threads to hide their latency.
double idle_factor(double threads);

// The position of the cost that has `rank` others below it, or of the highest that is finite. It
// spoils `costs`.
int nth_cheapest(double *costs, int count, int rank);

// Words for the report, to follow the schedule's name.
const char *describe_terms(const Product *p);

#endif
