// Chooses the tiles of tk::WarpProduct, and fills in its hooks.
#include "compiler/product/warp.h"

#include "compiler/fuse/domain.h"
#include "compiler/ir/linear.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/product/box.h"
#include "compiler/product/loader.h"
#include "compiler/product/operand.h"
#include "runtime/base/text.h"

#include <math.h>

enum { ROW_BYTES = 128, PIECES = 8, MOST_SUMS = 128, STAGES = 3 };

typedef struct {
  int lengths[SIDES], warps[SIDES];
} WarpShape;

static const WarpShape shapes[] = {
    {{128, 256}, {2, 4}}, {{128, 128}, {2, 2}}, {{128, 128}, {2, 4}}, {{128, 64}, {4, 2}},
    {{64, 128}, {2, 4}},  {{64, 64}, {2, 2}},   {{32, 64}, {1, 4}},   {{64, 32}, {4, 1}},
    {{16, 64}, {1, 4}},   {{64, 16}, {4, 1}},   {{32, 32}, {2, 2}},   {{32, 16}, {2, 1}},
    {{16, 16}, {1, 1}},
};

static int threads_of(const WarpShape *shape) {
  return 32 * shape->warps[LEFT] * shape->warps[RIGHT];
}

static int stage_bytes(const Product *p, const WarpShape *shape) {
  return ROW_BYTES * (shape->lengths[LEFT] + p->terms.count * shape->lengths[RIGHT]);
}

// Computing operands or a long epilogue needs half of the registers.
static int most_sums(const Product *p) {
  bool is_simple = !needs_rolled_finish(p, MOST_SUMS);
  for (int side = 0; side < SIDES; side++)
    FOR_EACH (operand, p->sides[side].operands) {
      const Expr *read = as_read(p->ir, *operand);
      is_simple &= read && read->as.tensor->type == p->format;
    }
  return is_simple ? MOST_SUMS : MOST_SUMS / 2;
}

// The work of the busiest multiprocessor: each tile's products, and its loads.
static double estimate(const Product *p, const WarpShape *shape, int most) {
  Target target = p->c->facts->target;
  int sums = shape->lengths[LEFT] * shape->lengths[RIGHT] * p->terms.count;
  if (sums > most * threads_of(shape) || 2 * stage_bytes(p, shape) > target.shared_bytes)
    return INFINITY;
  double tiles = typical_points(p->ir, p->batch);
  for (int side = 0; side < SIDES; side++)
    tiles *= ceil(typical_points(p->ir, p->sides[side].indices) / shape->lengths[side]);
  double each = ceil(tiles / target.multiprocessors);
  return each * idle_factor(each * threads_of(shape)) * (sums + stage_bytes(p, shape) / 2.0);
}

static const WarpShape *choose_shape(const Product *p, int variant) {
  double costs[COUNT_OF(shapes)];
  int most = most_sums(p);
  for (int i = 0; i < COUNT_OF(shapes); i++) costs[i] = estimate(p, &shapes[i], most);
  return &shapes[nth_cheapest(costs, COUNT_OF(shapes), variant)];
}

static Loader emit_loader(Tiled *t, int side, Text *skeleton) {
  const Product *p = t->p;
  bool along = is_turned(p, side);
  int piece = step_terms(p) / PIECES;
  Loader loader = emit_piece_loader(t, side, piece, along, p->format);
  if (!loader.hook) loader = emit_value_loader(t, side, piece, along);
  text_printf(skeleton, ",\n      tk::LoadedOperand<%s, %d, %d, %s, %s>", type_info[p->format].cuda,
              tile_length(t->sides[side]), p->sides[side].operands.count, spelled_bool(along),
              loader.loading);
  return loader;
}

Function lower_for_warps(const Product *p, int variant, const char **name) {
  Ir *ir = p->ir;
  const WarpShape *shape = choose_shape(p, variant);
  int rows = shape->lengths[LEFT], columns = shape->lengths[RIGHT];
  Tiled *t = tiled_start(p, rows, columns, step_terms(p));
  // Pieces that straddled two values of an outer index would need a division for each element.
  if (!(is_turned(p, LEFT) && is_turned(p, RIGHT)) &&
      known_zeros(index_extent(ir, innermost(p->depth))) < __builtin_ctz(step_terms(p) / PIECES))
    t->depth = depth_tiling(p);
  Text skeleton = {.arena = ir->arena}, words = {.arena = ir->arena};
  text_printf(&skeleton, "tk::WarpProduct<%s", type_info[p->format].cuda);
  text_printf(&words, "product by mma.sync%s, tiles of %d x %d", describe_terms(p), rows, columns);
  const Expr *hooks[4] = {tiling_count(ir, t->depth)};
  int stages = (int)smaller(STAGES, p->c->facts->target.shared_bytes / stage_bytes(p, shape));
  if (hooks[0]->range.high <= 2) stages = 2;
  for (int side = 0; side < SIDES; side++) {
    Loader loader = emit_loader(t, side, &skeleton);
    hooks[1 + side] = loader.hook;
    if (loader.copies) continue;
    stages = 2; // the loads of one step end within it, so more blocks are worth more than stages
    text_printf(&words, ", '%s' loaded through registers",
                operand_name(ir, p->sides[side].operands.items[0]));
  }
  hooks[3] = emit_finish(t, 2, NULL);
  text_printf(&skeleton, ", %d, %d, %d, %s>", stages, shape->warps[LEFT], shape->warps[RIGHT],
              spelled_bool(needs_rolled_finish(p, rows * columns / threads_of(shape))));
  t->function.blocks = tile_total(t);
  t->function.threads = threads_of(shape);
  t->function.resident_blocks = 1; // or the assembler spills to fit more
  t->function.shared_bytes = stages * stage_bytes(p, shape);
  *name = text_string(&words);
  return tiled_finish(t, text_string(&skeleton), hooks, COUNT_OF(hooks));
}
