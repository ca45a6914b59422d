#include "compiler/chain/tiling.h"

#include "compiler/chain/matrix.h"
#include "compiler/fuse/domain.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "runtime/base/text.h"

#include <math.h>

enum { VARIANTS = 4, SLAB = 16, GROUP_ROWS = 64, BARRIER_BYTES = 256 };
enum { FEWEST_ROWS_FOR_GROUPS = 48, MOST_PARTS = 128, GUESSED_BATCH = 4, GUESSED_KEYS = 8192 };

static int row_bytes(Matrix matrix) { return (int)divide_up(matrix_width(matrix), 64) * 128; }

int tiling_shared_bytes(const Chain *chain, Tiling tiling) {
  int of_a_key = row_bytes(chain->keys) + row_bytes(chain->values);
  return tiling.rows * row_bytes(chain->queries) + tiling.stages * tiling.keys * of_a_key +
         (tiling.groups ? BARRIER_BYTES : 0);
}

static bool fits(Compilation *c, const Chain *chain, Tiling tiling) {
  return tiling_shared_bytes(chain, tiling) <= c->facts->target.shared_bytes;
}

// What a thread holds for each slab of 16 rows: products, scores and weights.
static int slab_registers(const Chain *chain, Tiling tiling) {
  int products = 8 * (int)divide_up(matrix_width(chain->values), 16);
  return products + tiling.keys / 2 + (chain->weight ? tiling.pieces * tiling.keys / 4 : 0);
}

// Hooks that look at the key hold its number, and what they work out from it or load by it.
static int hook_registers(const Chain *chain) {
  const Expr *hooks[] = {chain->score, chain->weight, chain->term};
  for (int i = 0; i < COUNT_OF(hooks); i++)
    if (hooks[i] && depends(hooks[i], chain->key)) return 24;
  return 0;
}

// A weight that the program does not round must keep more digits than the product is stored with.
static int weight_pieces(const Compilation *c, const Chain *chain) {
  if (!chain->weight || narrow_type(chain->weight) == chain->type || c->facts->fast_math) return 1;
  FOR_EACH (result, chain->results) {
    if (depends(result->subscripts[result->target->rank - 1], chain->column) ||
        result->indices.count > chain->rows.count + (chain->part != NULL))
      return type_is_half(result->target->type) || chain->type == TYPE_F16 ? 2 : 3;
  }
  return 2;
}

// An empty tensor has no map. Its keys are then skipped, which is right unless a read was guarded.
static bool may_be_guarded(Ir *ir, const Chain *chain, const Expr *read) {
  const Tensor *tensor = read->as.tensor;
  if (is_constant(tensor_elements(ir, tensor)) ||
      is_integer(tensor_holds(ir, tensor, read->args), 1))
    return false;
  const Expr *hooks[] = {chain->score, chain->weight, chain->term};
  ExprList nodes = walk_all(ir->arena, hooks, COUNT_OF(hooks), NULL, NULL);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_SELECT) return true;
  return false;
}

static const char *copy_engine_refusal(Ir *ir, const Chain *chain) {
  const Matrix matrices[] = {chain->queries, chain->keys, chain->values};
  for (int i = 0; i < COUNT_OF(matrices) && matrices[i].read; i++) {
    const Expr *read = matrices[i].read;
    const Expr *down = i ? chain->key : chain->rows.items[chain->rows.count - 1];
    const char *why = find_boxes(ir, matrices[i], down, GROUP_ROWS, &(Boxes){0});
    if (!why && may_be_guarded(ir, chain, read)) why = "may be empty";
    if (why) return arena_printf(ir->arena, "no wgmma, since '%s' %s", read->as.tensor->name, why);
  }
  return NULL;
}

// Narrow heads spend more time on exponentials than on products, which a third group evens out.
static Tiling group_tiling(Compilation *c, const Chain *chain, Tiling tiling, int variant) {
  bool narrow = matrix_width(chain->keys) <= 64 && matrix_width(chain->values) <= 64;
  int groups = narrow != (variant == 1) && matrix_width(chain->values) <= 128 ? 3 : 2;
  if (variant == 3) groups = 2;
  tiling.groups = true;
  tiling.joined = 1;
  tiling.rows = groups * GROUP_ROWS;
  tiling.warps = 4 * (groups + 1);
  tiling.stages = 2;
  for (tiling.keys = variant == 3 ? 192 : 128; tiling.keys > SLAB; tiling.keys -= SLAB)
    if (slab_registers(chain, tiling) <= (groups == 2 ? 192 : 128) && fits(c, chain, tiling)) break;
  tiling.stages++;
  if (variant != 2 || !fits(c, chain, tiling)) tiling.stages--;
  int of_queries = 4 * (int)divide_up(matrix_width(chain->queries), 16);
  tiling.holds_queries = slab_registers(chain, tiling) + of_queries + hook_registers(chain) <=
                         (groups == 2 ? 192 : 120);
  return tiling;
}

static Tiling warp_tiling(Compilation *c, const Chain *chain, Tiling tiling, int variant) {
  Ir *ir = c->ir;
  ExprList queries = {chain->rows.items + chain->rows.count - chain->query_axes, chain->query_axes,
                      0};
  double rows = typical_points(ir, queries);
  tiling.joined = chain->query_axes;
  tiling.warps = rows <= SLAB ? 1 : rows <= 2 * SLAB ? 2 : 4;
  tiling.rows = SLAB * tiling.warps;
  tiling.keys = 64;
  if (tiling.warps < 4) {
    // Bound by memory: what counts is the bytes in flight.
    if (row_bytes(chain->keys) + row_bytes(chain->values) > 256) tiling.keys = 32;
    tiling.stages = variant == 3 ? 2 : 3;
  } else {
    tiling.stages = variant == 2 ? 2 : 1;
    if (slab_registers(chain, tiling) > 96 && variant != 1) tiling.keys = 32;
    if (rows > tiling.rows && slab_registers(chain, tiling) <= 96 && variant != 3) tiling.rows *= 2;
  }
  while (tiling.stages > 1 && !fits(c, chain, tiling)) tiling.stages--;
  while (tiling.keys > SLAB && !fits(c, chain, tiling)) tiling.keys /= 2;
  return tiling;
}

Tiling choose_tiling(Compilation *c, const Chain *chain) {
  Tiling tiling = {.pieces = weight_pieces(c, chain)};
  int variant = pick_candidate(c, VARIANTS);
  if (c->facts->target.arch == 90 && chain->query_axes &&
      typical_extent(c->ir, chain->rows.items[chain->rows.count - 1]) >= FEWEST_ROWS_FOR_GROUPS) {
    tiling.note = copy_engine_refusal(c->ir, chain);
    Tiling groups = group_tiling(c, chain, tiling, variant);
    if (!tiling.note && fits(c, chain, groups)) return groups;
  }
  tiling = warp_tiling(c, chain, tiling, variant);
  return fits(c, chain, tiling) ? tiling : (Tiling){0};
}

static double extent_or(Ir *ir, const Expr *index, double guess) {
  int64_t most = index_extent(ir, index)->range.high;
  return most < INT32_MAX / 2 ? (double)most : guess;
}

int choose_parts(Compilation *c, const Chain *chain) {
  Ir *ir = c->ir;
  Tiling tiling = chain->tiling;
  int batch_axes = chain->rows.count - tiling.joined;
  ExprList joined = {chain->rows.items + batch_axes, tiling.joined, 0};
  double blocks = ceil(typical_points(ir, joined) / tiling.rows);
  bool decodes = !tiling.groups && tiling.warps < 4;
  for (int i = 0; i < batch_axes; i++)
    blocks *= extent_or(ir, chain->rows.items[i], decodes ? GUESSED_BATCH : INT32_MAX);
  double resident = c->facts->target.shared_bytes / (tiling_shared_bytes(chain, tiling) + 1024.0);
  resident = tiling.groups ? 1 : fmin(fmax(floor(resident), 1), decodes ? 8 : 2);
  int variant = pick_candidate(c, VARIANTS);
  double waves = decodes && variant < 3 ? 1 << variant : 1;
  double wanted = waves * resident * c->facts->target.multiprocessors / blocks;
  double tiles = extent_or(ir, chain->key, GUESSED_KEYS) / tiling.keys;
  double parts = fmin(fmin(wanted, tiles / (decodes ? 4 : 8)), MOST_PARTS);
  return (int)fmax(parts, 1);
}

const char *describe_chain(Arena *arena, const Chain *chain) {
  Tiling tiling = chain->tiling;
  Text text = {.arena = arena};
  text_printf(&text, "chain on %s, tiles of %d queries by %d keys",
              tiling.groups ? "wgmma" : "mma.sync", tiling.rows, tiling.keys);
  if (chain->score && (chain->weight || chain->term)) text_add(&text, ", rescaled online");
  if ((chain->taken.first->uses | chain->taken.end->uses))
    text_add(&text, ", masked tiles skipped");
  if (tiling.pieces > 1) text_printf(&text, ", weights in %d pieces", tiling.pieces);
  if (chain->part) text_printf(&text, ", keys in %d parts", (int)chain->part->range.high + 1);
  return text_string(&text);
}
