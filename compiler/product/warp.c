// Chooses the tiles of tk::WarpProduct, and fills in its hooks.
#include "compiler/product/warp.h"

#include "compiler/fuse/domain.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/product/hooks.h"
#include "compiler/product/operand.h"
#include "runtime/base/text.h"

#include <math.h>

enum { DEPTH = 64, PIECE = 8, PIECE_BYTES = 16, MOST_SUMS = 64, STAGES = 3 };

typedef struct {
  int lengths[SIDES], warps[SIDES];
} WarpShape;

static const WarpShape shapes[] = {
    {{128, 128}, {2, 4}}, {{128, 64}, {4, 2}}, {{64, 128}, {2, 4}}, {{64, 64}, {2, 2}},
    {{32, 64}, {1, 4}},   {{64, 32}, {4, 1}},  {{16, 64}, {1, 4}},  {{64, 16}, {4, 1}},
    {{32, 32}, {2, 2}},   {{32, 16}, {2, 1}},
};

static int threads_of(const WarpShape *shape) {
  return 32 * shape->warps[LEFT] * shape->warps[RIGHT];
}

static int stage_bytes(const Product *p, const WarpShape *shape) {
  return 2 * DEPTH * (shape->lengths[LEFT] + p->terms.count * shape->lengths[RIGHT]);
}

// The work of the busiest multiprocessor: each tile's products, and its loads.
static double estimate(const Product *p, const WarpShape *shape) {
  Target target = p->c->facts->target;
  int sums = shape->lengths[LEFT] * shape->lengths[RIGHT] * p->terms.count;
  if (sums > MOST_SUMS * threads_of(shape) || 2 * stage_bytes(p, shape) > target.shared_bytes)
    return INFINITY;
  double tiles = typical_points(p->ir, p->batch);
  for (int side = 0; side < SIDES; side++)
    tiles *= ceil(typical_points(p->ir, p->sides[side].indices) / shape->lengths[side]);
  return ceil(tiles / target.multiprocessors) * (sums + stage_bytes(p, shape) / 2.0);
}

static const WarpShape *choose_shape(const Product *p, int variant) {
  double costs[COUNT_OF(shapes)];
  for (int i = 0; i < COUNT_OF(shapes); i++) costs[i] = estimate(p, &shapes[i]);
  int best = 0;
  for (; variant >= 0; variant--) {
    for (int i = 0; i < COUNT_OF(shapes); i++)
      if (costs[i] < costs[best]) best = i;
    costs[best] = INFINITY;
  }
  return &shapes[best];
}

// Says where each operand's piece lies. False if some are not aligned runs of 16-bit elements.
static bool locate_pieces(Tiled *t, int side, const Loader *loader) {
  Ir *ir = t->p->ir;
  ExprList operands = t->p->sides[side].operands;
  Run runs[MOST_SIBLINGS];
  for (int i = 0; i < operands.count; i++) {
    const Expr *read = as_read(ir, operands.items[i]);
    const Expr *inside = spot_inside(loader->spot, levels_of(t->p->depth));
    if (!read || read->as.tensor->type != t->p->half ||
        !spot_run(loader->spot, read->as.tensor, read->args, inside, &runs[i]) ||
        runs[i].element != loader->spot->lane || runs[i].alignment < PIECE_BYTES || runs[i].from)
      return false;
  }
  for (int i = 0; i < operands.count; i++) {
    const Expr *none = ir_integer(ir, 0), *count = ir_integer(ir, PIECE);
    if (runs[i].to) count = simple(ir, OP_MAX, simple(ir, OP_MIN, runs[i].to, count), none);
    count = simple(ir, OP_SELECT, runs[i].wanted, count, none);
    assign(&t->e, array_item(ir, loader->out, i, NULL),
           call(ir, TYPE_F32, "tk::Piece", runs[i].address, count, NULL));
  }
  return true;
}

static const Expr *emit_loader(Tiled *t, int side, Text *skeleton, bool *copied) {
  const Product *p = t->p;
  bool along = lies_along_side(p, side);
  Scope *around = t->e.scope;
  Loader loader = open_loader(t, side, PIECE, along);
  *copied = locate_pieces(t, side, &loader);
  if (*copied)
    ((Local *)loader.out->as.local)->type = "tk::Piece *";
  else
    load_values(t, side, &loader, true);
  leave_to(&t->e, around);
  text_printf(skeleton, ",\n      tk::LoadedOperand<%s, %d, %d, %s, %s>", type_info[p->half].cuda,
              tile_length(t->sides[side]), p->sides[side].operands.count, spelled_bool(along),
              spelled_bool(*copied));
  return loader.hook;
}

Function lower_for_warps(const Product *p, int variant, const char **name) {
  Ir *ir = p->ir;
  const WarpShape *shape = choose_shape(p, variant);
  int rows = shape->lengths[LEFT], columns = shape->lengths[RIGHT];
  Tiled *t = tiled_start(p, rows, columns, DEPTH);
  Text skeleton = {.arena = ir->arena}, words = {.arena = ir->arena};
  text_printf(&skeleton, "tk::WarpProduct<%s", type_info[p->half].cuda);
  text_printf(&words, "product by mma.sync%s, tiles of %d x %d", describe_siblings(p), rows,
              columns);
  const Expr *hooks[4] = {tiling_count(ir, t->depth)};
  int stages = (int)smaller(STAGES, p->c->facts->target.shared_bytes / stage_bytes(p, shape));
  for (int side = 0; side < SIDES; side++) {
    bool copied;
    hooks[1 + side] = emit_loader(t, side, &skeleton, &copied);
    if (copied) continue;
    stages = 2; // the loads of one step end within it, so more blocks are worth more than stages
    text_printf(&words, ", '%s' loaded through registers",
                operand_name(ir, p->sides[side].operands.items[0]));
  }
  hooks[3] = emit_finish(t, 2, NULL);
  text_printf(&skeleton, ", %d, %d, %d, %s>", stages, shape->warps[LEFT], shape->warps[RIGHT],
              spelled_bool(needs_rolled_finish(p, rows * columns / threads_of(shape))));
  t->function.blocks = tile_total(t);
  t->function.threads = threads_of(shape);
  t->function.shared_bytes = stages * stage_bytes(p, shape);
  *name = text_string(&words);
  return tiled_finish(t, text_string(&skeleton), hooks, COUNT_OF(hooks));
}
