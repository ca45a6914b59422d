// Ranks the shapes of tiles and clusters for sm_90 by a model of their time.
#include "compiler/schedule/product/wgmma.h"

#include "compiler/ir/range.h"
#include "compiler/schedule/product/format.h"
#include "compiler/schedule/product/operand.h"
#include "compiler/schedule/product/promotion.h"
#include "compiler/schedule/product/span.h"
#include "compiler/schedule/product/sparse.h"
#include "compiler/stage/domain.h"

#include <math.h>
#include <stdlib.h>

enum { WIDEST = 256, MOST_SUMS = 128, MOST_SLOTS = 16, FEWEST_SLOTS = 3, MOST_SPLIT_K = 8 };
enum { MOST_IN_TURN = 192 }; // sums of siblings on the left, whose widths add up past WIDEST
enum { NO_SIDE = -1 };
enum { MOST_WITH_PARTIALS = 208 }; // registers for sums, partial sums and scales
enum { SHORTEST_SIDE = 33 };       // less would leave most of the 64 rows of an instruction empty
enum { PATCH_BYTES = 4096, BARRIER_BYTES = 16, STREAMING_RING_BYTES = 150 << 10 };

// Cycles, and bytes in a cycle. These and the factors below are fitted to timings on an H100.
static const double MEMORY_RATE = 1600, BLOCK_LOAD_RATE = 56, SHORTEST_STEP = 245;
static const double SHARE_OF_COPY_RATE = 0.93; // that MEMORY_RATE is
static const double CLUSTER_START = 400, TILE_END = 300, SPLIT_K_MEETING = 3900;
static const double TICKETS_START = 3000, MASKING_A_ROW = 4;
static const double PROMOTION_WAIT = 130; // from the end of one part's products to the next one's
static const double TALL_PING_PONG =
    1.07; // one warpgroup issues so many narrow products less evenly
static const double FETCHING_A_SCALE = 15, ZERO_FILLED_ROWS = 2.5;
static const double BURST_RATE = 2400;       // of stores alone, which L2 partly takes up
static const double UNSHARED_LOAD_RATE = 44; // of a block, while all load and none shares

typedef struct {
  const Product *p;
  TileAxes depth, axes[SIDES];
  bool along[SIDES];
  double batches, steps, points[SIDES], operand_bytes[SIDES], result_bytes, memory_rate;
  int epilogue_cost, epilogue_reads;
  bool has_patchable_read, stores_along_rows, may_be_sparse;
  StoreList patched;
} WgmmaSurvey;

// A patch leaves once the sums are gone, and after the stage's other stores.
static bool can_be_tested_late(const Product *p, const Expr *condition) {
  if (is_constant(condition) || condition->nesting) return !condition->nesting;
  ExprList nodes = walk(p->ir->arena, condition);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ && stage_writes_buffer(p->stage, (*node)->as.tensor->buffer))
      return false;
  return true;
}

static StoreList stores_along_columns(const Product *p) {
  StoreList stores = {0};
  if (!p->sides[RIGHT].indices.count) return stores;
  FOR_EACH (store, p->stage->stores) {
    if (store->target &&
        store->target->type == (stores.count ? stores.items[0] : store)->target->type &&
        type_is_half(store->target->type) && stores.count < 4 &&
        can_be_tested_late(p, store->condition) &&
        store_stride_along(p->ir, store, innermost(p->sides[RIGHT].indices)) == 1)
      PUSH(p->ir->arena, stores, store);
  }
  return stores;
}

// The last patch of a row may overlap the one before. Its results are then worked out twice, which
// an update in place cannot bear.
static bool takes_patches(const Product *p, const WgmmaShape *shape) {
  bool overwrites = false;
  FOR_EACH (store, p->stage->stores) overwrites |= store->target && store->target->previous;
  int columns = shape->lengths[RIGHT];
  return !p->segment && shape->split_k == 1 && p->sides[LEFT].indices.count &&
         columns >= BOX_WIDTH && !(overwrites && columns % BOX_WIDTH);
}

StoreList patched_stores(const Product *p, const WgmmaShape *shape) {
  return takes_patches(p, shape) ? stores_along_columns(p) : (StoreList){0};
}

const Expr *patchable_read(const Product *p, StoreList patched) {
  ExprList reads = epilogue_reads(p);
  FOR_EACH (read, reads) // its values travel among the sums, so those must be floats
    if (patched.count == 1 && p->terms.items[0]->type == TYPE_F32 &&
        (*read)->as.tensor->type == patched.items[0]->target->type &&
        operand_stride_along(p->ir, *read, innermost(p->sides[RIGHT].indices)) == 1)
      return *read;
  return NULL;
}

static TileAxes tiles_of(const Product *p, int side, TileAxes axes, int length, bool along) {
  bool has_patches =
      side == RIGHT && typical_length(p->ir, &axes.items[axes.count - 1]) >= BOX_WIDTH;
  return with_boxes(p->ir, axes, length, along || has_patches ? BOX_WIDTH : 1);
}

TileAxes tile_side(const Product *p, int side, int length, TileAxes depth, bool *along_side) {
  can_copy_side(p, side, depth, along_side);
  return tiles_of(p, side, side_axes(p, side), length, *along_side);
}

static bool survey_product(const Product *p, WgmmaSurvey *s) {
  Ir *ir = p->ir;
  TileAxes depth = depth_tiling(p);
  *s = (WgmmaSurvey){p,
                     depth,
                     .batches = typical_points(ir, p->batch),
                     .steps = typical_tile_count(ir, depth),
                     .memory_rate = MEMORY_RATE,
                     .epilogue_cost = arithmetic_cost(ir->arena, stage_roots(ir->arena, p->stage)),
                     .patched = stores_along_columns(p)};
  if (p->addend) s->steps += typical_tile_count(ir, depth_tiling(p->addend));
  ExprList rows = p->sides[LEFT].indices;
  s->stores_along_rows =
      rows.count && store_stride_along(ir, p->stage->stores.items, innermost(rows)) == 1;
  s->epilogue_reads = epilogue_reads(p).count;
  s->has_patchable_read = patchable_read(p, s->patched);
  s->may_be_sparse = has_range(p) || has_masked_results(p);
  double terms = has_range(p) ? expected_terms(p) : typical_points(ir, p->depth);
  s->result_bytes = 2 * typical_points(ir, p->stage->rows) / fmax(p->segment / 4.0, 1);
  for (int side = 0; side < SIDES; side++) {
    if (!can_copy_side(p, side, depth, &s->along[side])) return false;
    s->axes[side] = side_axes(p, side);
    s->points[side] = typical_points(ir, p->sides[side].indices);
    s->operand_bytes[side] = type_info[p->format].bytes * s->batches *
                             p->sides[side].operands.count * s->points[side] * terms;
  }
  return true;
}

static int side_bytes(const WgmmaSurvey *s, const WgmmaShape *shape, int side) {
  return s->p->sides[side].operands.count * bytes_in_slot(shape->lengths[side], s->along[side]);
}

static int patch_count(const WgmmaSurvey *s, const WgmmaShape *shape) {
  return takes_patches(s->p, shape) ? s->patched.count : 0;
}

// Sets the number of slots in the ring. False if too little shared memory is left for one.
static bool fit_ring(const WgmmaSurvey *s, WgmmaShape *shape, int longest_ring) {
  int warpgroups = shape->teamwork == ALONE ? 1 : 2, products = s->p->terms.count;
  int other = patch_count(s, shape) ? 4 * warpgroups * PATCH_BYTES : 0;
  if (shape->is_sparse) other += TILE_QUEUE_BYTES;
  if (shape->split_k > 1) {
    int strips = shape->lengths[LEFT] / warpgroups / 64 * shape->lengths[RIGHT] / 8;
    other +=
        (int)divide_up(strips, shape->split_k) * shape->split_k * products * warpgroups * 128 * 16;
  }
  int slot = side_bytes(s, shape, LEFT) + side_bytes(s, shape, RIGHT) + BARRIER_BYTES;
  shape->slots = (int)smaller((s->p->c->facts->target.shared_bytes - other) / slot, MOST_SLOTS);
  shape->slots = (int)smaller(shape->slots, larger(longest_ring / slot, FEWEST_SLOTS));
  shape->shared_bytes = shape->slots * slot + other;
  return shape->slots >= FEWEST_SLOTS;
}

// How many of the tile's loads straddle lines of the cache: 0 for none, 1 for some, 2 for most.
static int straddling(const WgmmaSurvey *s, const WgmmaShape *shape, const double *tile_counts) {
  int columns = shape->lengths[RIGHT];
  if (!s->along[RIGHT] || tile_counts[RIGHT] == 1) return 0;
  return (columns % BOX_WIDTH != 0) + (columns % (BOX_WIDTH / 2) != 0);
}

// A warpgroup's products and its promotions follow one another.
static double promoted_step_cycles(const WgmmaSurvey *s, const WgmmaShape *shape) {
  if (!shape->partial_columns) return 0;
  const Product *p = s->p;
  int warpgroups = shape->teamwork == ALONE ? 1 : 2;
  double points =
      shape->lengths[LEFT] * shape->lengths[RIGHT] * p->terms.count / 128.0 / warpgroups;
  double each = 1 + 1.5 * type_is_integer(p->format);
  if (p->block && columns_to_a_scale(p, shape->lengths[RIGHT]) == 1) each += 2;
  double promoting = points * (each + 2 * PROMOTION_WAIT / shape->partial_columns);
  promoting +=
      FETCHING_A_SCALE *
      scale_registers(p, (int)larger(shape->lengths[LEFT] / 128, 1), shape->lengths[RIGHT]) / 2;
  double blocks = (double)step_terms(p) / promoted_terms(p);
  return fmax(4 * points + blocks * promoting, warpgroups * blocks * points * each);
}

// Whether the blocks along the side stream a vast operand, and share the other.
static bool suits_a_wide_cluster(const WgmmaSurvey *s, const WgmmaShape *shape, int side) {
  return shape->sharing[side] > 1 && s->along[side] && shape->lengths[side] >= WIDEST &&
         s->operand_bytes[side] > (double)LONG_STREAM * type_info[s->p->format].bytes;
}

// TMA takes longer over a row that it must fill up with zeros, in whole or in part.
static double slowness_of_last_tile(const WgmmaSurvey *s, const WgmmaShape *shape, int side) {
  if (s->axes[side].count > 1 || suits_a_wide_cluster(s, shape, !side)) return 1;
  double length = shape->lengths[side], whole = fmod(s->points[side] - 1, length) + 1;
  if (s->along[side]) {
    whole = floor(whole / BOX_WIDTH) * BOX_WIDTH;
    length = ceil(length / BOX_WIDTH) * BOX_WIDTH;
    if (s->points[side] >= length) return 1;
  }
  return (whole + (length - whole) * ZERO_FILLED_ROWS) / length;
}

// Of the tile that comes last along the side `last_of`, or of any other.
static double step_cycles(const WgmmaSurvey *s, const WgmmaShape *shape, int straddles,
                          int last_of) {
  double rows = shape->lengths[LEFT],
         width = shape->lengths[RIGHT] * s->p->terms.count / fmax(s->p->diagonal_blocks, 1);
  double left = side_bytes(s, shape, LEFT), right = side_bytes(s, shape, RIGHT);
  double multiplying = fmax(rows * width / 32, promoted_step_cycles(s, shape));
  double left_reads = shape->partial_columns ? 0.5 + 0.5 * width / shape->partial_columns
                                             : s->p->sides[LEFT].operands.count;
  double in_shared = 0.89 * (rows * (left_reads + width / 64) + (left + right) / 128);
  double loads[] = {left / shape->sharing[RIGHT],
                    (1 + 0.44 * straddles) * right / shape->sharing[LEFT]};
  if (last_of != NO_SIDE) loads[last_of] *= slowness_of_last_tile(s, shape, last_of);
  double loading = (loads[LEFT] + loads[RIGHT]) / BLOCK_LOAD_RATE;
  double step = fmax(fmax(multiplying, in_shared), fmax(loading, SHORTEST_STEP));
  return (step + 0.01 * loading + 0.08 * in_shared) * (shape->slots < 4 ? 1.1 : 1) *
         (shape->sharing[RIGHT] > 1 ? 1.013 : 1);
}

// How many tiles the busiest multiprocessor takes. A part-filled last wave runs faster, above all
// in a long launch, which power limits.
static double wave_count(const WgmmaSurvey *s, const WgmmaShape *shape, const double *tile_counts) {
  double clusters = s->batches;
  for (int side = 0; side < SIDES; side++)
    clusters *= ceil(tile_counts[side] / shape->sharing[side]);
  // A cluster stays within one GPC, and large ones leave some of those over.
  int cluster = cluster_size(shape), multiprocessors = s->p->c->facts->target.multiprocessors;
  double waves = clusters / fmax(floor((cluster > 2 ? 0.9 : 1) * multiprocessors / cluster), 1);
  return ceil(waves) - fmin(0.05 + 0.035 * waves, 0.7) * (ceil(waves) - fmax(waves, 1));
}

// Blocks that stop to store wide results all do so at once. Where L2 cannot keep those, they wait
// for the memory, which then stands idle while they multiply.
static double burst_cycles(const WgmmaSurvey *s, const WgmmaShape *shape) {
  const Product *p = s->p;
  const Target *target = &p->c->facts->target;
  const Tensor *result = p->stage->stores.items[0].target;
  if (!result || p->segment || shape->is_sparse) return 0;
  int bytes = type_info[result->type].bytes;
  if (bytes < 4 || bytes * typical_points(p->ir, p->stage->rows) <= target->l2_bytes) return 0;
  return (double)bytes * shape->lengths[LEFT] * shape->lengths[RIGHT] / shape->split_k *
         target->multiprocessors / BURST_RATE;
}

// The time for which the busiest multiprocessor works. `loop` is the time of one tile's steps.
static double busy_cycles(const WgmmaSurvey *s, const WgmmaShape *shape, double waves,
                          double loop) {
  double points = shape->lengths[LEFT] * shape->lengths[RIGHT] / 128.0;
  int reads = s->epilogue_reads - (shape->teamwork == DEFERRING && s->has_patchable_read);
  double computing = TILE_END + points * (0.75 * s->epilogue_cost + 15 * reads) / shape->split_k;
  double storing = points *
                   (patch_count(s, shape) || s->p->segment ? 2.8
                    : s->stores_along_rows                 ? 20
                                                           : 8.6) /
                   shape->split_k;
  if (shape->teamwork == PING_PONG) {
    double ending = 1.9 * (computing + storing);
    if (shape->lengths[LEFT] == WIDEST) loop *= TALL_PING_PONG;
    return waves * fmax(loop, (loop + ending) / 2) + ending;
  }
  if (shape->teamwork == DEFERRING)
    return waves * (loop + computing + storing / 4) + 0.75 * storing;
  storing = fmax(storing, burst_cycles(s, shape));
  return waves *
         (loop + computing + storing + (shape->split_k > 1 ? SPLIT_K_MEETING + 42 * points : 0));
}

// The time that the memory needs. Narrow tiles write short runs, and what several tiles read is
// sometimes fetched twice.
static double memory_cycles(const WgmmaSurvey *s, const WgmmaShape *shape,
                            const double *tile_counts) {
  int along = s->stores_along_rows ? LEFT : RIGHT;
  double bytes = s->result_bytes * (tile_counts[along] > 1 ? 1 + 11.0 / shape->lengths[along] : 1);
  for (int side = 0; side < SIDES; side++)
    bytes += s->operand_bytes[side] * (tile_counts[!side] > 1 ? 1.1 : 1) *
             (side == RIGHT ? 1 + 0.13 * straddling(s, shape, tile_counts) : 1);
  return bytes / s->memory_rate;
}

// A wide cluster with the shortest ring keeps its blocks in step, so they read long runs of each
// row of a stream together, which the memory serves faster. Narrow tiles would starve it.
static void widen_cluster(const WgmmaSurvey *s, WgmmaShape *shape, const double *tile_counts) {
  if (s->p->c->facts->target.largest_cluster < LARGEST_CLUSTER) return;
  for (int side = 0; side < SIDES; side++) {
    if (!suits_a_wide_cluster(s, shape, side)) continue;
    WgmmaShape wide = *shape;
    wide.sharing[side] = LARGEST_CLUSTER;
    fit_ring(s, &wide, 0);
    if (tile_counts[side] >= LARGEST_CLUSTER && wave_count(s, &wide, tile_counts) <= 1)
      *shape = wide;
  }
}

// Of the busiest multiprocessor, which takes one at least of the tiles that overhang.
static double mean_step_cycles(const WgmmaSurvey *s, const WgmmaShape *shape,
                               const double *tile_counts, double waves) {
  int straddles = straddling(s, shape, tile_counts);
  double step = step_cycles(s, shape, straddles, NO_SIDE), delay = 0;
  for (int side = 0; side < SIDES; side++)
    delay = fmax(delay, (step_cycles(s, shape, straddles, side) - step) /
                            fmin(fmax(waves, 1), tile_counts[side]));
  return step + delay;
}

// Sets the shape's cycles. Where each block streams one tile and mostly waits on memory, its steps
// hide under that wait but its epilogue does not. The ring is then shortened, since a long one lets
// some blocks run ahead and end early, which leaves too few to keep the memory busy.
static void estimate(const WgmmaSurvey *s, WgmmaShape *shape, const double *tile_counts) {
  double waves = wave_count(s, shape, tile_counts), moving = memory_cycles(s, shape, tile_counts);
  double loop = ceil(s->steps / shape->split_k) * mean_step_cycles(s, shape, tile_counts, waves);
  double busy = busy_cycles(s, shape, waves, loop), exposed = 0.17 * fmin(busy, moving);
  if (waves <= 1 && busy < moving / 3) {
    exposed = busy_cycles(s, shape, waves, 0.03 * loop);
    fit_ring(s, shape, STREAMING_RING_BYTES);
  }
  shape->steps = s->steps;
  for (int side = 0; side < SIDES; side++) shape->tile_counts[side] = tile_counts[side];
  shape->busy_cycles = busy + (cluster_size(shape) > 1 ? CLUSTER_START : 0);
  shape->cycles = fmax(busy, moving) + exposed + (cluster_size(shape) > 1 ? CLUSTER_START : 0);
  if (busy < moving / 2) widen_cluster(s, shape, tile_counts);
}

// Sets how many columns are promoted at a time. False if the registers hold no partial sums.
static bool fit_partial_sums(const WgmmaSurvey *s, WgmmaShape *shape) {
  const Product *p = s->p;
  if (!promoted_terms(p)) return true;
  // One warpgroup's promotions hide under the other's products, with no time to spare for stores.
  if (shape->teamwork == PING_PONG || shape->teamwork == DEFERRING) return false;
  int slabs = (int)larger(shape->lengths[LEFT] / 128, 1);
  int width = shape->lengths[RIGHT] * p->terms.count, sums = slabs * width / 2;
  int room = MOST_WITH_PARTIALS - sums - scale_registers(p, slabs, shape->lengths[RIGHT]);
  bool halves = width / 2 > room;
  shape->partial_columns = halves ? width / 2 : width;
  return shape->partial_columns / 2 <= room && !(halves && width % (s->along[RIGHT] ? 128 : 32));
}

static bool can_work_as(const WgmmaSurvey *s, const WgmmaShape *shape) {
  int rows = shape->lengths[LEFT], columns = shape->lengths[RIGHT];
  int sums = rows * columns * s->p->terms.count / 128; // of a thread, were it one warpgroup
  int most = s->p->sides[LEFT].operands.count > 1 ? MOST_IN_TURN : MOST_SUMS;
  switch (shape->teamwork) {
  case ALONE: return rows == 64 && sums <= most;
  case COOPERATIVE: return rows > 64 && sums <= 2 * most;
  case PING_PONG: return shape->split_k == 1 && sums <= MOST_SUMS;
  default:
    return rows > 64 && sums <= 2 * MOST_SUMS && patch_count(s, shape) == 1 &&
           !needs_rolled_epilogue(s->p, rows * columns / 256);
  }
}

static void add_clusters(const WgmmaSurvey *s, WgmmaShape shape, const double *tile_counts,
                         WgmmaShapes *shapes) {
  static const int clusters[][3] = {{1, 1, 1}, {2, 1, 1}, {1, 2, 1},
                                    {1, 1, 2}, {1, 1, 4}, {1, 1, MOST_SPLIT_K}};
  for (int i = 0; i < COUNT_OF(clusters); i++) {
    shape.sharing[LEFT] = clusters[i][0];
    shape.sharing[RIGHT] = clusters[i][1];
    shape.split_k = clusters[i][2];
    if (shape.sharing[LEFT] > tile_counts[LEFT] || shape.sharing[RIGHT] > tile_counts[RIGHT] ||
        (shape.split_k > 1 &&
         (s->steps < 2 * shape.split_k || s->steps > INT32_MAX / MOST_SPLIT_K)) ||
        (shape.split_k > 1 && (s->p->addend_scale || s->p->segment)) ||
        cluster_size(&shape) > s->p->c->facts->target.largest_cluster ||
        (i && s->p->c->facts->target.multiprocessors < 2))
      continue;
    for (shape.teamwork = ALONE; shape.teamwork <= PING_PONG; shape.teamwork++) {
      if (!can_work_as(s, &shape) || !fit_partial_sums(s, &shape) ||
          !fit_ring(s, &shape, INT32_MAX))
        continue;
      PUSH(s->p->ir->arena, *shapes, shape);
      estimate(s, &shapes->items[shapes->count - 1], tile_counts);
    }
  }
}

// Blocks that draw their tiles end together, to within a tile.
static void estimate_sparse(const WgmmaSurvey *s, WgmmaShape *shape, const double *tile_counts,
                            SpanSurvey spans) {
  double blocks = s->p->c->facts->target.multiprocessors;
  double tiles = s->batches * tile_counts[LEFT] * tile_counts[RIGHT];
  double steps = has_range(s->p) ? fmax(spans.mean_steps, 1) : s->steps;
  double waves = tiles * spans.share / blocks, longest = fmax(spans.longest / steps, 1);
  waves = longest > 1 ? fmax(waves + longest / 2, longest) : ceil(waves);
  double rows = (shape->lengths[LEFT] + shape->lengths[RIGHT]) / 2.0;
  double loading = (side_bytes(s, shape, LEFT) + side_bytes(s, shape, RIGHT)) / UNSHARED_LOAD_RATE;
  double loop = steps * fmax(step_cycles(s, shape, 0, NO_SIDE), loading) +
                spans.masked_steps * rows * MASKING_A_ROW;
  // An empty tile's stores take no time where a condition drops them.
  double empty = is_constant(s->p->stage->stores.items[0].condition) ? busy_cycles(s, shape, 1, 0)
                                                                     : 2 * TILE_END;
  double busy = busy_cycles(s, shape, waves, loop) + tiles * (1 - spans.share) / blocks * empty;
  double moving = memory_cycles(s, shape, tile_counts);
  shape->steps = steps * spans.share;
  for (int side = 0; side < SIDES; side++) shape->tile_counts[side] = tile_counts[side];
  shape->busy_cycles = busy;
  shape->cycles = fmax(busy, moving) + 0.17 * fmin(busy, moving) + TICKETS_START;
}

// A cluster's blocks, or warpgroups that take turns, would have to need the same steps.
static void add_sparse(const WgmmaSurvey *s, WgmmaShape shape, const double *tile_counts,
                       WgmmaShapes *shapes) {
  TileAxes sides[SIDES];
  for (int side = 0; side < SIDES; side++) {
    sides[side] = tiles_of(s->p, side, s->axes[side], shape.lengths[side], s->along[side]);
    shape.sharing[side] = 1;
  }
  SpanSurvey spans = survey_spans(s->p, sides, step_terms(s->p));
  if (!has_range(s->p) && spans.share == 1) return;
  shape.split_k = 1;
  shape.is_sparse = true;
  for (shape.teamwork = ALONE; shape.teamwork < PING_PONG; shape.teamwork++) {
    if (!can_work_as(s, &shape) || !fit_partial_sums(s, &shape) || !fit_ring(s, &shape, INT32_MAX))
      continue;
    estimate_sparse(s, &shape, tile_counts, spans);
    PUSH(s->p->ir->arena, *shapes, shape);
  }
}

static double tile_count_at(const WgmmaSurvey *s, int side, int length) {
  return typical_tile_count(s->p->ir, tiles_of(s->p, side, s->axes[side], length, s->along[side]));
}

static void add_shapes(const WgmmaSurvey *s, bool swapped, WgmmaShapes *shapes) {
  int products = s->p->sides[RIGHT].operands.count;
  double across[WIDEST / 8 + 1] = {0}; // tile counts by columns / 8, the same for any rows
  for (int rows = 64; rows <= WIDEST; rows *= 2) {
    double counts[] = {tile_count_at(s, LEFT, rows), 0};
    for (int columns = 8; columns * products <= WIDEST; columns += columns < 16 ? 8 : 16) {
      int width = columns * products;
      if (s->p->segment && columns % s->p->segment) continue;
      if (s->p->diagonal_blocks && columns != typical_points(s->p->ir, s->p->sides[RIGHT].indices))
        continue;
      if ((width > 8 && width % 16) || (products > 1 && s->along[RIGHT] && columns % BOX_WIDTH))
        continue;
      if (rows == 64) across[columns / 8] = tile_count_at(s, RIGHT, columns);
      counts[RIGHT] = across[columns / 8];
      WgmmaShape shape = {swapped, .lengths = {rows, columns}};
      if (!has_range(s->p)) add_clusters(s, shape, counts, shapes);
      if (s->may_be_sparse && products == s->p->terms.count && columns % BOX_WIDTH == 0 &&
          rows * width <= 2 * 128 * MOST_SUMS)
        add_sparse(s, shape, counts, shapes);
    }
  }
}

static bool can_load(const WgmmaSurvey *s, const WgmmaShape *shape) {
  for (int side = 0; side < SIDES; side++) {
    TileAxes tiling = tiles_of(s->p, side, s->axes[side], shape->lengths[side], s->along[side]);
    const Product *addend = s->p->addend;
    if (side == RIGHT && s->p->segment && tiling.items[tiling.count - 1].box % s->p->segment)
      return false;
    if (!has_boxes(s->p, side, tiling, s->depth, s->along[side]) ||
        (addend && !has_boxes(addend, side, tiling, depth_tiling(addend), s->along[side])))
      return false;
  }
  return true;
}

bool suits_wgmma(const Product *p) {
  double longest = fmax(typical_points(p->ir, p->sides[LEFT].indices),
                        typical_points(p->ir, p->sides[RIGHT].indices));
  return target_has(&p->c->facts->target, HAS_WGMMA) && suits_tensor_cores(p) &&
         longest >= SHORTEST_SIDE;
}

// `surveys` are of the product as it is given, and with its sides swapped.
static WgmmaShapes all_shapes(const Product *p, WgmmaSurvey surveys[2]) {
  WgmmaShapes all = {0};
  if (!suits_wgmma(p)) return all;
  if (survey_product(p, &surveys[0])) add_shapes(&surveys[0], false, &all);
  Product swapped = with_sides_swapped(p);
  if ((p->terms.count == 1 || !promoted_terms(p)) && !p->segment && !p->diagonal_blocks &&
      survey_product(COPY_ARRAY(p->ir->arena, &swapped, 1), &surveys[1]))
    add_shapes(&surveys[1], true, &all);
  return all;
}

WgmmaShapes wgmma_shapes(const Product *p, int most) {
  WgmmaSurvey surveys[2];
  WgmmaShapes all = all_shapes(p, surveys), ranked = {0};
  while (ranked.count < most) {
    WgmmaShape *best = NULL;
    FOR_EACH (shape, all)
      if (shape->slots && (!best || shape->cycles < best->cycles)) best = shape;
    if (!best) break;
    if (can_load(&surveys[best->swapped], best)) PUSH(p->ir->arena, ranked, *best);
    best->slots = 0;
  }
  return ranked;
}

static SweptShape sweep(WgmmaSurvey whole, WgmmaShape shape, int side, const int64_t *points,
                        int count) {
  double *cycles = NEW_ARRAY(whole.p->ir->arena, double, count);
  side ^= shape.swapped;
  // Faster memory hides less of the work on rows that are not there.
  const Target *target = &whole.p->c->facts->target;
  whole.memory_rate =
      fmax(MEMORY_RATE, SHARE_OF_COPY_RATE * target->memory_rate / target->megahertz);
  for (int i = 0; i < count; i++) {
    double share = (double)points[i] / (double)points[count - 1], tile_counts[SIDES];
    WgmmaSurvey part = whole;
    part.points[side] = (double)points[i];
    part.operand_bytes[side] *= share;
    part.result_bytes *= share;
    tile_counts[side] = (double)divide_up(points[i], shape.lengths[side]);
    tile_counts[!side] = shape.tile_counts[!side];
    WgmmaShape there = shape;
    estimate(&part, &there, tile_counts);
    cycles[i] = there.cycles;
  }
  return (SweptShape){shape, cycles};
}

SweptShapes sweep_wgmma_shapes(const Product *p, const WgmmaShape *first, int side,
                               const int64_t *points, int count) {
  static const double NEARLY = 1.08;
  Arena *arena = p->ir->arena;
  WgmmaSurvey surveys[2];
  WgmmaShapes shapes = all_shapes(p, surveys);
  SweptShapes all = {0}, near = {0};
  PUSH(arena, near, sweep(surveys[first->swapped], *first, side, points, count));
  double *least = COPY_ARRAY(arena, near.items[0].cycles, count);
  FOR_EACH (shape, shapes) {
    // A shape that is so slow with the most points is not the fastest with a quarter of them.
    if (shape->is_sparse || shape->cycles > 2.5 * first->cycles) continue;
    PUSH(arena, all, sweep(surveys[shape->swapped], *shape, side, points, count));
    for (int i = 0; i < count; i++) least[i] = fmin(least[i], all.items[all.count - 1].cycles[i]);
  }
  FOR_EACH (swept, all) {
    bool is_near = false;
    for (int i = 0; i < count; i++) is_near |= swept->cycles[i] < NEARLY * least[i];
    if (is_near && can_load(&surveys[swept->shape.swapped], &swept->shape))
      PUSH(arena, near, *swept);
  }
  return near;
}
