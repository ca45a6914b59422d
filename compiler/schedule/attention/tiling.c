#include "compiler/schedule/attention/tiling.h"

#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/attention/matrix.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

#include <math.h>

enum { SLAB = 16, GROUP_ROWS = 64, BARRIER_BYTES = 256 };
enum {
  FEWEST_ROWS_FOR_GROUPS = GROUP_ROWS + 1,
  MOST_PARTS = 128,
  GUESSED_BATCH = 4,
  GUESSED_KEYS = 8192
};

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
      return type_is_half(result->target->type) ? 2 : 3;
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

static double extent_or(Ir *ir, const Expr *index, double guess) {
  int64_t most = index_extent(ir, index)->range.high;
  return most < INT32_MAX / 2 ? (double)most : guess;
}

static double batch_count(Ir *ir, const Chain *chain, int joined, double guessed_extent) {
  double count = 1;
  for (int i = 0; i < chain->rows.count - joined; i++)
    count *= extent_or(ir, chain->rows.items[i], guessed_extent);
  return count;
}

// Narrow heads spend more time on exponentials than on products, which more groups even out. But
// their taller tiles may overhang the queries, or leave multiprocessors idle.
static int group_count(Compilation *c, const Chain *chain, int variant) {
  if (matrix_width(chain->keys) > 64 || matrix_width(chain->values) > 64) return 2;
  if (variant) return 1 + variant;
  // Measured. Three groups' tiles of queries and keys do not line up along a mask's diagonal.
  bool slants = depends(chain->taken.end, chain->rows.items[chain->rows.count - 1]);
  const double row_cost[] = {[2] = 1.2, [3] = slants ? 1.06 : 0.97, [4] = 1};
  double rows = extent_or(c->ir, chain->rows.items[chain->rows.count - 1], 1 << 20);
  double batches = batch_count(c->ir, chain, 1, 1 << 10), least = INFINITY;
  int best = 2;
  for (int groups = 2; groups < COUNT_OF(row_cost); groups++) {
    double tiles = batches * ceil(rows / (groups * GROUP_ROWS));
    double cost = ceil(tiles / c->facts->target.multiprocessors) * groups * row_cost[groups];
    if (cost < least) least = cost, best = groups;
  }
  return best;
}

static Tiling group_tiling(Compilation *c, const Chain *chain, Tiling tiling, int variant) {
  static const int registers[] = {[2] = 192, [3] = 128, [4] = 80}; // that tiles may take
  int groups = group_count(c, chain, variant);
  tiling.groups = true;
  tiling.joined = 1;
  tiling.rows = groups * GROUP_ROWS;
  tiling.warps = 4 * (groups + 1);
  tiling.stages = 2;
  for (tiling.keys = groups == 2 && variant == 3 ? 96 : 128; tiling.keys > 32; tiling.keys -= 32)
    if (slab_registers(chain, tiling) <= registers[groups] && fits(c, chain, tiling)) break;
  tiling.stages = groups == 4 ? 4 : variant == 2 ? 3 : 2;
  while (tiling.stages > 2 && !fits(c, chain, tiling)) tiling.stages--;
  int of_queries = 4 * (int)divide_up(matrix_width(chain->queries), 16);
  tiling.holds_queries =
      groups == 2 && (variant != 1 || of_queries <= 16) &&
      slab_registers(chain, tiling) + of_queries + hook_registers(chain) <= registers[2];
  return tiling;
}

static bool decodes(Tiling tiling) { return tiling.warps == 1; }

static Tiling warp_tiling(Compilation *c, const Chain *chain, Tiling tiling, int variant) {
  double rows = typical_points(c->ir, query_indices(chain));
  tiling.joined = chain->query_axes;
  tiling.warps = rows <= 2 * SLAB ? 1 : 4;
  tiling.rows = SLAB * tiling.warps;
  tiling.keys = 64;
  if (decodes(tiling)) {
    // Bound by memory: what counts is the bytes in flight.
    if (row_bytes(chain->keys) + row_bytes(chain->values) > 256) tiling.keys = 32;
    tiling.stages = variant == 3 ? 2 : 3;
  } else {
    tiling.stages = variant == 2 ? 2 : 1;
    // Two slabs to a warp halve the reads of shared memory.
    int registers = 112 - hook_registers(chain) / 2;
    if (slab_registers(chain, tiling) > registers || variant == 1) tiling.keys = 32;
    if (rows > tiling.rows && slab_registers(chain, tiling) <= registers && variant != 3)
      tiling.rows *= 2;
  }
  while (tiling.stages > 1 && !fits(c, chain, tiling)) tiling.stages--;
  while (tiling.keys > SLAB && !fits(c, chain, tiling)) tiling.keys /= 2;
  return tiling;
}

Tiling choose_tiling(Compilation *c, const Chain *chain) {
  Tiling tiling = {.pieces = weight_pieces(c, chain)};
  int variant = chain->variant;
  if (target_has(&c->facts->target, HAS_WGMMA) && chain->query_axes &&
      typical_extent(c->ir, chain->rows.items[chain->rows.count - 1]) >= FEWEST_ROWS_FOR_GROUPS) {
    tiling.note = copy_engine_refusal(c->ir, chain);
    Tiling groups = group_tiling(c, chain, tiling, variant);
    if (!tiling.note && fits(c, chain, groups)) return groups;
  }
  tiling = warp_tiling(c, chain, tiling, variant);
  return fits(c, chain, tiling) ? tiling : (Tiling){0};
}

int resident_teams(Compilation *c, const Chain *chain) {
  Tiling tiling = chain->tiling;
  int64_t fitting = c->facts->target.shared_bytes / (tiling_shared_bytes(chain, tiling) + 1024);
  return tiling.groups ? 1 : (int)smaller(larger(fitting, 1), decodes(tiling) ? 8 : 2);
}

int choose_parts(Compilation *c, const Chain *chain) {
  Ir *ir = c->ir;
  Tiling tiling = chain->tiling;
  ExprList joined = list_tail(chain->rows, tiling.joined);
  double blocks =
      ceil(typical_points(ir, joined) / tiling.rows) *
      batch_count(ir, chain, tiling.joined, decodes(tiling) ? GUESSED_BATCH : INT32_MAX);
  int variant = chain->variant;
  double waves = decodes(tiling) && variant < 3 ? 1 << variant : 1;
  double wanted = waves * resident_teams(c, chain) * c->facts->target.multiprocessors / blocks;
  double tiles = extent_or(ir, chain->key, GUESSED_KEYS) / tiling.keys;
  double parts = fmin(fmin(wanted, tiles / (decodes(tiling) ? 4 : 8)), MOST_PARTS);
  return (int)fmax(parts, 1);
}

int choose_teams(Compilation *c, const Chain *chain, int parts) {
  int teams = decodes(chain->tiling) && chain->tiling.stages * chain->tiling.keys >= 64 ? 4 : 1;
  while (resident_teams(c, chain) % teams || (parts % teams && parts < 4 * teams)) teams /= 2;
  return teams;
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
  if (tiling.teams > 1) text_printf(&text, ", keys shared out to %d warps", tiling.teams);
  if (chain->part) text_printf(&text, ", keys in %d parts", (int)chain->part->range.high + 1);
  return text_string(&text);
}
