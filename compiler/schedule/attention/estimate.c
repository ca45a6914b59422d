#include "compiler/schedule/attention/estimate.h"

#include "compiler/schedule/attention/tiling.h"
#include "compiler/stage/domain.h"

#include <math.h>

// The shares of the tensor cores' rate that the two skeletons reach on Hopper.
static const double SHARE_ON_WGMMA = 0.75, SHARE_ON_MMA = 0.42;

enum { SOFTMAX_INSTRUCTIONS = 6, MMA_STEP = 16 }; // for each score; the depth of an instruction

static double padded_width(Matrix matrix) {
  return ceil(matrix_width(matrix) / (double)MMA_STEP) * MMA_STEP;
}

// A mask's edge costs half a tile of keys, and half a tile of queries if it slants.
static double keys_for_a_tile(Ir *ir, const Chain *chain) {
  const Expr *taken = ir_index(ir, key_level(chain), chain->taken.first, chain->taken.end, "key");
  double all = typical_extent(ir, chain->key), keys = all;
  if (!is_rectangular(ir->arena, taken)) {
    const Expr *read = substitute(ir, chain->keys.read, chain->key, taken);
    keys = fmin(expected_trips(ir, taken, read) + (chain->tiling.rows + chain->tiling.keys) / 2.0,
                all);
  }
  return fmax(keys, chain->tiling.keys);
}

Cost chain_cost(Compilation *c, const Chain *chain, const Stage *stage) {
  Ir *ir = c->ir;
  const Target *target = &c->facts->target;
  Tiling tiling = chain->tiling;
  int batch_axes = chain->rows.count - tiling.joined;
  double tiles = typical_points(ir, list_slice(chain->rows, 0, batch_axes)) *
                 ceil(typical_points(ir, list_tail(chain->rows, tiling.joined)) / tiling.rows);
  double parts = chain->part ? typical_extent(ir, chain->part) : 1,
         keys = keys_for_a_tile(ir, chain);
  double scores = tiles * tiling.rows * keys;
  double width = padded_width(chain->keys) + tiling.pieces * padded_width(chain->values);
  bool has_wgmma = target_has(target, HAS_WGMMA);
  Work work = {.blocks = tiles * parts,
               .threads = WARP * tiling.warps * tiling.teams,
               .resident_blocks = resident_teams(c, chain) / tiling.teams,
               .l2_bytes =
                   tiles * keys * 2 * (matrix_width(chain->keys) + matrix_width(chain->values)),
               .instructions = scores * (chain->score ? SOFTMAX_INSTRUCTIONS : 2),
               .mma_operations = 2 * scores * width,
               .mma_efficiency = tiling.groups ? SHARE_ON_WGMMA
                                 : has_wgmma   ? SHARE_ON_MMA
                                               : 0.65,
               .round_trips = 2 + keys / parts / tiling.teams / tiling.keys / (tiling.stages + 1)};
  const Expr *hooks[] = {chain->score, chain->weight, chain->term};
  ExprList nodes = walk_all(c->arena, hooks, COUNT_OF(hooks), NULL, NULL);
  FOR_EACH (node, nodes)
    if ((*node)->op != OP_CALL) count_node(&work, *node, scores / 2);
  count_footprints(c, &work, find_accesses(ir, stage));
  return cost_of(target, &work);
}
