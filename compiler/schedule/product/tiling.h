// How tiles cover a list of indices, and the stage's expressions at a spot in one tile.
#ifndef TKC_SCHEDULE_PRODUCT_TILING_H
#define TKC_SCHEDULE_PRODUCT_TILING_H

#include "compiler/codegen/emit.h"
#include "compiler/codegen/run.h"
#include "compiler/schedule/product/product.h"

// Indices that count as one, of which a tile takes `box` values.
typedef struct {
  ExprList indices;
  const Expr *extent;
  int box;
} TileAxis;

typedef LIST(TileAxis) TileAxes; // the innermost comes last

// Where the indices stand among all their points, with the last as the fastest.
const Expr *flat_position(Ir *ir, ExprList indices);

TileAxis tile_axis(Ir *ir, ExprList indices, int box);
TileAxes flat_tiling(Ir *ir, ExprList indices, int box);
const Expr *tiling_count(Ir *ir, TileAxes tiling);
double typical_length(Ir *ir, const TileAxis *axis);
double typical_tile_count(Ir *ir, TileAxes tiling);

typedef struct {
  Levels levels;
  const Expr *inside;
} Edge;

// A few neighbouring points, the lanes. They may overhang, and reads there give 0.
typedef struct {
  Emitter *e;
  Rewrite *at;
  const Expr *lane;
  LIST(Edge) edges;
  ExprMap points; // the registers that hold runs of whole points, by their address
} Spot;

Spot *spot_start(Emitter *e, int lanes);

// Gives the tiling's indices their values at point number `within` of tile number `tile`.
void spot_locate(Spot *spot, TileAxes tiling, const Expr *tile, const Expr *within);

// Whether the indices at `levels` are within their ranges. This asks of a vector's one row too.
#define EVERY_AXIS (~(Levels)0)
const Expr *spot_inside(const Spot *spot, Levels levels);

// `expr` there. This may emit the loads that the lanes share, so it comes before their loop.
static inline const Expr *spot_value(Spot *spot, const Expr *expr) {
  return rewrite(spot->at, expr);
}

// Whether the lanes of an access cover one run of memory, where the stage's `condition` holds.
bool spot_run(Spot *spot, const Tensor *tensor, const Expr *const *subscripts,
              const Expr *condition, Run *run);

// Whether they cover one that an aligned copy can take, from its start. If so, a tk::Piece for it.
bool spot_piece(Spot *spot, const Expr *read, const Expr *condition, Run *run);
const Expr *piece_of(Ir *ir, const Run *run);

// Opens the loop over the lanes, once the parts of `roots` that they share are worked out.
void open_lanes(Spot *spot, ExprList roots);

// The lanes' points in run number `run`.
const Expr *lanes_from(const Spot *spot, const Expr *run);

void assign_lanes(Spot *spot, ExprList targets, ExprList values);

#endif
