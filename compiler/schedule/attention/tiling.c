#include "compiler/schedule/attention/tiling.h"

#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/attention/matrix.h"
#include "compiler/schedule/attention/occupancy.h"
#include "compiler/schedule/attention/pieces.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

#include <math.h>

enum { SLAB = 16, WARPGROUP_ROWS = 64, BARRIER_BYTES = 256, SWIZZLE_ROWS = 8 };
enum { MOST_PARTS = 128, GUESSED_BATCH = 4, GUESSED_KEYS = 8192 };

static int row_bytes(Matrix matrix) {
  return (int)divide_up((int64_t)matrix_width(matrix) * element_bytes(matrix), 128) * 128;
}

int tiling_shared_bytes(const Attention *attention, AttentionTiling tiling) {
  int of_a_key = row_bytes(attention->keys) + row_bytes(attention->values);
  return tiling.rows * row_bytes(attention->queries) + tiling.slots * tiling.keys * of_a_key +
         (tiling.on_wgmma ? BARRIER_BYTES : 0);
}

static bool fits(Compilation *c, const Attention *attention, AttentionTiling tiling) {
  return tiling_shared_bytes(attention, tiling) <= c->facts->target.shared_bytes;
}

// What a thread holds for each slab of 16 rows: products, scores and weights.
static int slab_registers(const Attention *attention, AttentionTiling tiling) {
  int products = 8 * (int)divide_up(matrix_width(attention->values), 16);
  return products + tiling.keys / 2 + (attention->weight ? tiling.pieces * tiling.keys / 4 : 0);
}

// Hooks that look at the key hold its number, and what they work out from it or load by it.
static int hook_registers(const Attention *attention) {
  const Expr *hooks[] = {attention->score, attention->weight, attention->term};
  for (int i = 0; i < COUNT_OF(hooks); i++)
    if (hooks[i] && depends(hooks[i], attention->key)) return 24;
  return 0;
}

// A weight that the program does not round must keep more digits than the product is stored with.
static int weight_pieces(const Compilation *c, const Attention *attention) {
  if (!attention->weight || is_exact_in(attention->weight, attention->type) || c->facts->fast_math)
    return 1;
  FOR_EACH (result, attention->results) {
    if (depends(result->subscripts[result->target->rank - 1], attention->column) ||
        result->indices.count > attention->rows.count + (attention->part != NULL))
      return type_is_half(result->target->type) ? 2 : 3;
  }
  return 2;
}

// TMA has no map for an empty tensor, so the skeleton then skips all keys. That would be wrong for
// a program that guards the read, and still counts those keys.
static bool may_be_guarded(Ir *ir, const Attention *attention, const Expr *read) {
  const Tensor *tensor = read->as.tensor;
  if (is_constant(tensor_elements(ir, tensor)) ||
      is_integer(tensor_holds(ir, tensor, read->args), 1))
    return false;
  const Expr *hooks[] = {attention->score, attention->weight, attention->term};
  ExprList nodes = walk_all(ir->arena, hooks, COUNT_OF(hooks), NULL, NULL);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_SELECT) return true;
  return false;
}

static const char *tma_refusal(Ir *ir, const Attention *attention, AttentionTiling tiling) {
  const Matrix matrices[] = {attention->queries, attention->keys, attention->values};
  for (int i = 0; i < COUNT_OF(matrices) && matrices[i].read; i++) {
    const Expr *read = matrices[i].read;
    const char *why = find_boxes(ir, attention, tiling, i > 0, matrices[i], &(MatrixBoxes){0});
    if (!why && may_be_guarded(ir, attention, read)) why = "may be empty";
    if (why) return arena_printf(ir->arena, "no wgmma, since '%s' %s", read->as.tensor->name, why);
  }
  return NULL;
}

// The most keys that lie in consecutive rows wherever a box starts, or 0. A box must hold whole
// rounds of the swizzle.
static int page_rows(Ir *ir, const Attention *attention, AttentionTiling tiling) {
  for (tiling.page_rows = tiling.keys; tiling.page_rows; tiling.page_rows -= SWIZZLE_ROWS)
    if (tiling.keys % tiling.page_rows == 0 &&
        is_integer(modulo(ir, index_low(attention->key), tiling.page_rows), 0) &&
        !tma_refusal(ir, attention, tiling))
      break;
  return tiling.page_rows;
}

static double extent_or(Ir *ir, const Expr *index, double guess) {
  int64_t most = index_extent(ir, index)->range.high;
  return most < INT32_MAX / 2 ? (double)most : guess;
}

static double batch_count(Ir *ir, const Attention *attention, int joined, double guessed_extent) {
  double count = 1;
  for (int i = 0; i < attention->rows.count - joined; i++)
    count *= extent_or(ir, attention->rows.items[i], guessed_extent);
  return count;
}

// Narrow heads spend more time on exponentials than on products, which more warpgroups even out.
// But their taller tiles may overhang the queries, or leave multiprocessors idle.
static int warpgroup_count(Compilation *c, const Attention *attention, int joined, int variant) {
  if (attention->features * piece_products(attention) > 64 || matrix_width(attention->values) > 64)
    return 2;
  if (variant) return 1 + variant;
  // A tile takes every key that any of its blocks needs.
  if (masks_blocks_of_rows(c->ir, attention, joined, WARPGROUP_ROWS, 2 * WARPGROUP_ROWS)) return 2;
  // Measured. Three warpgroups' tiles of queries and keys do not line up along a mask's diagonal.
  bool slants = depends(attention->taken.end, attention->rows.items[attention->rows.count - 1]);
  const double row_cost[] = {[2] = 1.2, [3] = slants ? 1.06 : 0.97, [4] = 1};
  double rows = extent_or(c->ir, tile_row(c->ir, attention, joined), 1 << 20);
  double batches = batch_count(c->ir, attention, joined, 1 << 10), least = INFINITY;
  int best = 2;
  for (int warpgroups = 2; warpgroups < COUNT_OF(row_cost); warpgroups++) {
    double tiles = batches * ceil(rows / (warpgroups * WARPGROUP_ROWS));
    double cost =
        ceil(tiles / c->facts->target.multiprocessors) * warpgroups * row_cost[warpgroups];
    if (cost < least) least = cost, best = warpgroups;
  }
  return best;
}

static AttentionTiling wgmma_tiling(Compilation *c, const Attention *attention,
                                    AttentionTiling tiling, int variant) {
  static const int registers[] = {[2] = 192, [3] = 128, [4] = 80}; // that tiles may take
  int warpgroups = warpgroup_count(c, attention, tiling.joined, variant);
  tiling.on_wgmma = true;
  tiling.rows = warpgroups * WARPGROUP_ROWS;
  tiling.warps = 4 * (warpgroups + 1);
  tiling.slots = 2;
  for (tiling.keys = warpgroups == 2 && variant == 3 ? 96 : 128; tiling.keys > 32;
       tiling.keys -= 32)
    if (slab_registers(attention, tiling) <= registers[warpgroups] && fits(c, attention, tiling))
      break;
  tiling.slots = warpgroups == 4 ? 4 : variant == 2 ? 3 : 2;
  while (tiling.slots > 2 && !fits(c, attention, tiling)) tiling.slots--;
  int of_queries = 4 * (int)divide_up(matrix_width(attention->queries), 16);
  tiling.holds_queries =
      warpgroups == 2 && (variant != 1 || of_queries <= 16) &&
      slab_registers(attention, tiling) + of_queries + hook_registers(attention) <= registers[2];
  return tiling;
}

static AttentionTiling mma_tiling(Compilation *c, const Attention *attention,
                                  AttentionTiling tiling, int variant) {
  double rows = typical_points(c->ir, query_indices(attention));
  tiling.joined = attention->query_axes;
  tiling.warps = rows <= 2 * SLAB ? 1 : 4;
  tiling.rows = SLAB * tiling.warps;
  tiling.keys = 64;
  if (decodes(tiling)) {
    // Bound by memory: what counts is the bytes in flight.
    if (row_bytes(attention->keys) + row_bytes(attention->values) > 256 || has_bytes(attention))
      tiling.keys = 32;
    tiling.slots = (variant == 3) != has_bytes(attention) ? 2 : 3;
  } else {
    // Rows that come through a table are late, so the next tile's are fetched ahead.
    bool is_gathered =
        is_led_by_data(c->arena, attention->keys.read->args, attention->keys.read->count);
    tiling.slots = (variant == 2) != is_gathered ? 2 : 1;
    // Two slabs to a warp halve the reads of shared memory.
    int registers = (target_has(&c->facts->target, NEEDS_MORE_REGISTERS) ? 104 : 112) -
                    hook_registers(attention) / 2;
    if (slab_registers(attention, tiling) > registers || variant == 1) tiling.keys = 32;
    if (rows > tiling.rows && slab_registers(attention, tiling) <= registers && variant != 3)
      tiling.rows *= 2;
  }
  while (tiling.slots > 1 && !fits(c, attention, tiling)) tiling.slots--;
  while (tiling.keys > (has_bytes(attention) ? 2 * SLAB : SLAB) && !fits(c, attention, tiling))
    tiling.keys /= 2;
  return tiling;
}

// How many of the queries' axes it takes to fill the tiles of wgmma; 0 if all are too few.
static int axes_for_wgmma(Ir *ir, const Attention *attention) {
  if (!attention->query_axes) return 0;
  if (typical_points(ir, list_tail(attention->rows, 1)) >= FEWEST_ROWS_FOR_WGMMA) return 1;
  bool are_enough = typical_points(ir, query_indices(attention)) >= FEWEST_JOINED_ROWS;
  return are_enough ? attention->query_axes : 0;
}

AttentionTiling choose_tiling(Compilation *c, const Attention *attention) {
  AttentionTiling tiling = {.pieces = weight_pieces(c, attention)};
  int variant = attention->variant;
  tiling.joined = axes_for_wgmma(c->ir, attention);
  if (target_has(&c->facts->target, HAS_WGMMA) && tiling.joined && !has_bytes(attention)) {
    AttentionTiling warpgroups = wgmma_tiling(c, attention, tiling, variant);
    const char *why = tma_refusal(c->ir, attention, warpgroups);
    if (why) warpgroups.page_rows = page_rows(c->ir, attention, warpgroups);
    if (!warpgroups.page_rows) tiling.note = why;
    if (!tiling.note && fits(c, attention, warpgroups)) return warpgroups;
  }
  tiling = mma_tiling(c, attention, tiling, variant);
  return fits(c, attention, tiling) ? tiling : (AttentionTiling){0};
}

int resident_teams(Compilation *c, const Attention *attention) {
  AttentionTiling tiling = attention->tiling;
  // The GPU keeps 1 KiB for each block, which teams share.
  int64_t fitting = c->facts->target.shared_bytes /
                    (tiling_shared_bytes(attention, tiling) + (decodes(tiling) ? 256 : 1024));
  return tiling.on_wgmma ? 1 : (int)smaller(larger(fitting, 1), decodes(tiling) ? 8 : 2);
}

// With a tile or two of keys, a block mostly waits for its first loads, and only others can fill
// that time. Narrow heads leave them the registers.
int blocks_to_make_room_for(Ir *ir, const Attention *attention) {
  AttentionTiling tiling = attention->tiling;
  if (tiling.on_wgmma || decodes(tiling) || tiling.rows > SLAB * tiling.warps ||
      typical_extent(ir, attention->key) > 2 * tiling.keys)
    return 1;
  int registers = slab_registers(attention, tiling);
  return registers <= 64 ? 4 : registers <= 80 ? 3 : 1;
}

static double query_tiles(Ir *ir, const Attention *attention) {
  AttentionTiling tiling = attention->tiling;
  return ceil(typical_points(ir, list_tail(attention->rows, tiling.joined)) / tiling.rows) *
         batch_count(ir, attention, tiling.joined, decodes(tiling) ? GUESSED_BATCH : INT32_MAX);
}

int choose_parts(Compilation *c, const Attention *attention) {
  Ir *ir = c->ir;
  AttentionTiling tiling = attention->tiling;
  double blocks = query_tiles(ir, attention);
  int variant = attention->variant;
  double waves = decodes(tiling) && variant < 3 ? 1 << variant : 1;
  double wanted = waves * resident_teams(c, attention) * c->facts->target.multiprocessors / blocks;
  double tiles = key_count(ir, attention, GUESSED_KEYS) / tiling.keys;
  double parts = fmin(fmin(wanted, tiles / (decodes(tiling) ? 4 : 8)), MOST_PARTS);
  return (int)fmax(parts, 1);
}

int choose_teams(Compilation *c, const Attention *attention, int parts) {
  int teams =
      decodes(attention->tiling) && attention->tiling.slots * attention->tiling.keys >= 64 ? 4 : 1;
  // Widening takes instructions, so twice the warps share the bytes in flight.
  if (teams > 1 && has_bytes(attention)) teams *= 2;
  while (resident_teams(c, attention) % teams || (parts % teams && parts < 4 * teams)) teams /= 2;
  return teams;
}

// Joining within a cluster costs so little that a team may have just two tiles.
bool choose_cluster(Compilation *c, Attention *attention, int parts) {
  const Target *target = &c->facts->target;
  AttentionTiling *tiling = &attention->tiling;
  int tiles = (int)fmin(key_count(c->ir, attention, GUESSED_KEYS) / tiling->keys, MOST_PARTS);
  int teams = choose_teams(c, attention, LARGEST_CLUSTER * LARGEST_CLUSTER);
  if (teams > 4 && parts < LARGEST_CLUSTER * teams) teams = 4;
  // A cluster stays within one GPC, and large ones leave some of those over.
  double room = target->multiprocessors / query_tiles(c->ir, attention);
  double fitting = fmax(0.75 * room, fmin(room, 2));
  int blocks = (int)fmin(fmin(fitting, target->largest_cluster), tiles / 2.0 / teams);
  if (!decodes(*tiling) || blocks < 2 || 4 * blocks * teams < 3 * parts || teams < 2) return false;
  tiling->teams = teams, tiling->blocks = blocks;
  return true;
}

const char *describe_attention(Arena *arena, const Attention *attention) {
  AttentionTiling tiling = attention->tiling;
  Text text = {.arena = arena};
  text_printf(&text, "fused attention on %s, tiles of %d queries by %d keys",
              tiling.on_wgmma ? "wgmma" : "mma.sync", tiling.rows, tiling.keys);
  if (attention->score && (attention->weight || attention->term))
    text_add(&text, ", rescaled online");
  if ((attention->taken.first->uses | attention->taken.end->uses))
    text_add(&text, ", masked tiles skipped");
  if (attention->occupied) text_add(&text, ", empty tiles skipped by a table");
  if (tiling.page_rows) text_printf(&text, ", keys fetched in boxes of %d", tiling.page_rows);
  if (piece_products(attention) > 1)
    text_printf(&text, ", scores from %d products of pieces", piece_products(attention));
  if (has_bytes(attention)) text_add(&text, ", 8-bit cache widened in registers");
  if (tiling.pieces > 1) text_printf(&text, ", weights in %d pieces", tiling.pieces);
  if (tiling.teams > 1) text_printf(&text, ", keys shared out to %d warps", tiling.teams);
  if (tiling.blocks > 1) text_printf(&text, " in each of a cluster of %d", tiling.blocks);
  if (attention->part)
    text_printf(&text, ", keys in %d parts", (int)attention->part->range.high + 1);
  return text_string(&text);
}
