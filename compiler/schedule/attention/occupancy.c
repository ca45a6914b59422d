#include "compiler/schedule/attention/occupancy.h"

#include "compiler/ir/prove.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"

#include <math.h>

// How many tiles a mask empties depends on data, so the table is made only where it costs little
// beside the attention with none skipped.
enum { FEWEST_KEYS = 1024, FEWEST_SCORES_TO_A_TEST = 8 };

enum { DEEPEST = 8 }; // this walk follows a DAG as if it were a tree

// A condition without which `expr` is `nothing`, which is 0 or -inf, or else NaN.
static const Expr *mask_of(Ir *ir, const Expr *expr, double nothing, int depth) {
  const Expr *const *args = expr->args, *rest = NULL;
  if (depth++ == DEEPEST) return ir_bool(ir, true);
  if (expr->op == OP_CAST) return mask_of(ir, args[0], nothing, depth);
  if (positive_factor(expr, &rest)) return mask_of(ir, rest, nothing, depth);
  if (isinf(nothing) && expr->op == OP_FMA) return mask_of(ir, args[2], nothing, depth);
  if (isinf(nothing) && expr->op == OP_ADD)
    return both(ir, mask_of(ir, args[0], nothing, depth), mask_of(ir, args[1], nothing, depth));
  if (expr->op != OP_SELECT) return ir_bool(ir, true);
  int kept = is_real(args[2], nothing) ? 1 : 2;
  if (!is_real(args[3 - kept], nothing)) return ir_bool(ir, true);
  const Expr *inner = mask_of(ir, args[kept], nothing, depth);
  if (contains(ir->arena, args[0], held(ir, HELD_DOT))) return inner;
  return both(ir, kept == 1 ? args[0] : simple(ir, OP_NOT, args[0]), inner);
}

static const Expr *attention_mask(Ir *ir, const Attention *attention) {
  if (attention->score) return mask_of(ir, attention->score, -INFINITY, 0);
  const Expr *any = ir_bool(ir, false);
  if (attention->weight) any = mask_of(ir, attention->weight, 0, 0);
  return attention->term ? simple(ir, OP_OR, any, mask_of(ir, attention->term, 0, 0)) : any;
}

// An axis of the scores, and the indices that run over its tiles and within one.
typedef struct {
  const Expr *index, *tile, *within;
  int size, run; // of a tile; of the blocks in it over which the mask is constant
} TiledAxis;

static bool is_constant_in_runs(Ir *ir, const Expr *mask, const Expr *index, int run) {
  const Expr *within, *in_a_run = in_runs(ir, mask, index, run, &within);
  return !depends(in_a_run, within);
}

static TiledAxis tiled_axis(Ir *ir, const Expr *mask, const Expr *index, int size, int level) {
  const Expr *zero = ir_integer(ir, 0);
  int run = size;
  while (run > 1 && !is_constant_in_runs(ir, mask, index, run)) run /= run % 3 ? 2 : 3;
  const Expr *tiles = divided_up(ir, index_end(index), size);
  return (TiledAxis){index, ir_index(ir, level, zero, tiles, "tile"),
                     ir_index(ir, level + 2, zero, ir_integer(ir, size / run), index->name), size,
                     run};
}

bool masks_blocks_of_rows(Ir *ir, const Attention *attention, int joined, int least, int most) {
  const Expr *mask = attention_mask(ir, attention);
  if (!depends(mask, attention->key) || !is_led_by_data(ir->arena, &mask, 1)) return false;
  const Expr *row = tile_row(ir, attention, joined);
  mask = at_tile_row(ir, attention, joined, mask);
  return is_constant_in_runs(ir, mask, row, least) && !is_constant_in_runs(ir, mask, row, 2 * most);
}

// The most that a row takes, to within a factor of 2.
static double most_keys(Ir *ir, const Attention *attention) {
  IndexBounds taken = attention->taken;
  int64_t most = attention->tiling.keys;
  while (most < INT32_MAX && !prove_ordered(ir, taken.end, 0, shifted(ir, taken.first, most)))
    most *= 2;
  return (double)most;
}

const Expr *find_occupancy(Compilation *c, const Attention *attention, TensorList *made) {
  Ir *ir = c->ir;
  AttentionTiling tiling = attention->tiling;
  const Expr *key = attention->key, *mask = attention_mask(ir, attention);
  if (!depends(mask, key) || decodes(tiling) || !attention->key_is_boxed ||
      !is_integer(index_low(key), 0) || typical_extent(ir, key) < FEWEST_KEYS)
    return NULL;
  const Expr *row = tile_row(ir, attention, tiling.joined), *scope[MAX_LEVELS] = {0};
  mask = at_tile_row(ir, attention, tiling.joined, mask);
  int level = row->as.number;
  TiledAxis axes[] = {tiled_axis(ir, mask, row, tiling.rows, level),
                      tiled_axis(ir, mask, key, tiling.keys, level + 1)};
  // The table covers all keys, however few of them the bounds leave to a row.
  double shared = fmin(most_keys(ir, attention) / typical_extent(ir, key), 1);
  for (int i = 0; i < level; i++) {
    scope[i] = attention->rows.items[i];
    if (!depends(mask, scope[i])) shared *= typical_extent(ir, scope[i]);
  }
  Rewrite *into_tiles = rewrite_create(ir), *back = rewrite_create(ir);
  for (int i = 0; i < COUNT_OF(axes); i++) {
    TiledAxis axis = axes[i];
    const Expr *start = scaled(ir, axis.tile, axis.size);
    into_tiles->images[axis.index->as.number] =
        axis.run < axis.size ? plus(ir, start, scaled(ir, axis.within, axis.run)) : start;
    scope[level + i] = axis.tile;
    back->images[level + i] = divided(ir, i ? key : row_in_tiles(ir, attention), axis.size);
    shared *= axis.run;
  }
  const Expr *any = rewrite(into_tiles, mask);
  if (shared < FEWEST_SCORES_TO_A_TEST || !depends(any, axes[1].tile)) return NULL;
  for (int i = COUNT_OF(axes) - 1; i >= 0; i--)
    if (depends(any, axes[i].within)) any = simple(ir, OP_MAXIMUM, axes[i].within, any);
  int made_before = made->count;
  const Expr *read = cut_out(c, any, scope, made);
  if (made->count > made_before) {
    Tensor *table = (Tensor *)read->as.tensor;
    table->name = table->buffer->name = "occupied";
  }
  return rewrite(back, read);
}
