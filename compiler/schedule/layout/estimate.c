#include "compiler/schedule/layout/estimate.h"

#include "compiler/codegen/emit.h"
#include "compiler/codegen/run.h"
#include "compiler/ir/linear.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/layout/spread.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/online.h"
#include "compiler/stage/scan.h"

#include <math.h>

enum {
  L1_BYTES = 160 << 10,
  REGISTERS = 65536,
  THREAD_START = 24,      // instructions that find a thread's place
  SHUFFLE_STEP = 3,       // likewise, for one step of a reduction across threads
  LOADS_IN_FLIGHT = 4,    // of a loop that one thread runs
  L1_HITS_IN_A_TRIP = 20, // as long as one round trip to memory
};

static const double WAIT_IN_A_LATER_PASS = 1.6; // in round trips, for a step that also stores

// A loop around a node: the row's column, or a reduction that one thread runs.
typedef struct Loop {
  const struct Loop *outer;
  const Expr *index;
  double trips;
  double runs;  // of its body, in the whole launch
  double steps; // of its body, one after another in a thread
  bool is_column, is_unrolled;
} Loop;

typedef struct {
  const Tensor *tensor;
  double bytes; // from L2, by its costliest read
} Traffic;

typedef struct {
  const Survey *survey;
  const Layout *layout;
  const Stage *stage;
  Ir *ir;
  Work work;
  ExprMap counted;
  ExprMap sharing; // how many lanes share a node, if several do
  Levels vector_levels;
  LIST(Traffic) traffic;
  double column_threads; // of a row, in all its blocks
  double loop_trips;     // round trips that the longest loop of a thread waits for
  bool has_common_reduction;
} Counter;

static Levels axis_levels(Axis axis) {
  Levels levels = 0;
  FOR_EACH (index, axis.indices) levels |= (*index)->uses;
  return levels;
}

static double axis_tiles(Ir *ir, Axis axis) {
  return ceil(typical_points(ir, axis.indices) / axis_tile(axis));
}

// Whether the lanes of a vector differ only in the axis's last index, which is not needed.
static bool lanes_agree(Axis axis, Levels needs) {
  const Expr *last = axis.indices.items[axis.indices.count - 1];
  return !(needs & last->uses) && exp2(index_end(last)->zeros) >= axis.vector;
}

// A thread works out once what its slots and lanes share.
static double runs_over_rows(const Counter *counter, Levels needs) {
  double runs = 1;
  for (int i = 0; i < counter->layout->axis_count; i++) {
    Axis axis = counter->layout->rows[i];
    double points = needs & axis_levels(axis) ? axis_tile(axis) : axis.threads;
    if (needs & axis_levels(axis) && lanes_agree(axis, needs)) points /= axis.vector;
    runs *= axis_tiles(counter->ir, axis) * points;
  }
  return runs;
}

static const Loop *innermost_needed(const Loop *loop, Levels needs) {
  while (loop && !(needs & loop->index->uses)) loop = loop->outer;
  return loop;
}

static double padded_length(const Counter *counter, double length) {
  double width = counter->column_threads * counter->layout->column.vector;
  return ceil(length / width) * width;
}

static double runs_of(const Counter *counter, const Loop *around, Levels needs) {
  const Loop *loop = innermost_needed(around, needs);
  // What an unrolled loop reads stays in registers across the loops that do not move it.
  if (loop && loop->is_unrolled && loop->outer && !(needs & loop->outer->index->uses))
    return loop->trips * runs_of(counter, loop->outer, needs & ~loop->index->uses);
  if (loop && !loop->is_column) return loop->runs;
  return runs_over_rows(counter, needs) *
         (loop ? padded_length(counter, loop->trips) : counter->column_threads);
}

static void find_directions(const Counter *counter, const Loop *around, const Access *access,
                            Directions *directions) {
  const Layout *layout = counter->layout;
  Ir *ir = counter->ir;
  const Loop *column = around;
  while (column && !column->is_column) column = column->outer;
  Axis along = layout->column;
  along.indices = (ExprList){column ? (const Expr **)&column->index : NULL, column != NULL, 1};
  double trips = column ? column->trips : 1,
         length = trips * along.threads / counter->column_threads;
  directions->count = 0;
  if (!layout->column_slowest) add_directions(ir, access, along, length, trips, directions);
  for (int i = layout->axis_count - 1; i >= 0; i--)
    add_directions(ir, access, layout->rows[i], axis_tile(layout->rows[i]), 0, directions);
  if (layout->column_slowest) add_directions(ir, access, along, length, trips, directions);
  for (const Loop *loop = around; loop != column; loop = loop->outer) {
    Axis axis = plain_axis((ExprList){(const Expr **)&loop->index, 1, 1});
    add_directions(ir, access, axis, loop->trips, loop->trips, directions);
  }
}

// Reads a few elements apart share one window of loads. Says whether an earlier one has paid for
// it.
static bool shares_a_window(Counter *counter, const Access *access, double width) {
  Ir *ir = counter->ir;
  int64_t constant = linear_of(access->offset).constant;
  if (!access->read || width == 1 || access->read->nesting) return false;
  const Expr *start =
      shifted(ir, access->offset, constant / (int64_t)fmax(2 * width, 4) - constant);
  const Expr *key = address_of(ir, access->tensor, start);
  bool is_paid = map_get(&counter->counted, key);
  map_put(&counter->counted, key, key);
  return is_paid;
}

static void count_traffic(Counter *counter, const Tensor *tensor, double bytes) {
  FOR_EACH (traffic, counter->traffic) {
    if (traffic->tensor != tensor) continue;
    traffic->bytes = fmax(traffic->bytes, bytes);
    return;
  }
  PUSH(counter->ir->arena, counter->traffic, (Traffic){tensor, bytes});
}

// Gives the sectors that it touches.
static double count_access(Counter *counter, const Loop *around, Access access, double runs) {
  const Layout *layout = counter->layout;
  const Loop *loop = innermost_needed(around, access.offset->needs);
  access.in_loop = loop && !loop->is_column;
  Directions directions;
  find_directions(counter, around, &access, &directions);
  double whole = tensor_bytes(counter->ir, access.tensor),
         width = vector_width(&access, &directions);
  double lines = wavefronts_for_a_warp(&directions, width * access.element_bytes,
                                       fmin(whole, gathered_span(&access)));
  counter->work.instructions += runs * (access.element_bytes < 4);
  if (shares_a_window(counter, &access, width)) return 0;
  if (access.read && access.read == layout->exchanged) lines = 3;
  double wavefronts = runs / width / WARP * lines;
  if (layout->staged && access.read && lines < 2) wavefronts /= 2;
  counter->work.wavefronts += wavefronts;
  counter->work.instructions += runs * 2 / width;

  double each = fmin(bytes_for_a_block(&access, &directions), whole + SECTOR_BYTES);
  double fetches = counter->work.blocks;
  if (access.read) // L1 keeps its share of a small tensor from one block to the next
    fetches = fmin(fetches, counter->survey->c->facts->target.multiprocessors * whole / each +
                                fetches * fmax(1 - L1_BYTES / whole, 0));
  count_traffic(counter, access.tensor, each * fetches);
  if (access.in_loop && access.read) {
    bool misses = !layout->staged && each * counter->work.resident_blocks > L1_BYTES;
    counter->loop_trips =
        fmax(counter->loop_trips,
             loop->steps * runs / loop->runs / LOADS_IN_FLIGHT / (misses ? 2 : L1_HITS_IN_A_TRIP));
  }
  return fmax(wavefronts, runs * access.element_bytes / SECTOR_BYTES);
}

static void count_roots(Counter *counter, const Loop *around, ExprList roots);

static Levels true_needs(const Counter *counter, const Expr *expr) {
  bool is_common =
      counter->has_common_reduction && is_common_to_rows(counter->ir->arena, counter->stage, expr);
  return expr->needs & ~(is_common ? stage_row_levels(counter->stage) : 0);
}

static Loop enter_loop(const Counter *counter, const Loop *around, const Expr *index,
                       Levels needs) {
  double trips = expected_trips(counter->ir, index), runs = runs_of(counter, around, needs);
  double threads = runs_over_rows(counter, 0) * counter->column_threads;
  bool is_unrolled = is_constant(index_extent(counter->ir, index)) &&
                     trips <= fmax(counter->layout->longest_unrolled, LONGEST_UNROLLED_LOOP);
  return (Loop){around, index, trips, runs * trips, runs / threads * trips, false, is_unrolled};
}

static Loop enter_column(const Counter *counter, const Expr *column) {
  return (Loop){.index = column, .trips = expected_trips(counter->ir, column), .is_column = true};
}

static void count_reduction(Counter *counter, const Loop *around, const Expr *reduction) {
  const Expr *index = reduction_index(reduction), *body = reduction_body(reduction);
  bool shared = is_row_reduction(counter->stage, reduction);
  Levels needs = true_needs(counter, reduction);
  count_roots(counter, around, (ExprList){(const Expr **)index->args, 2, 2});
  Loop loop =
      shared ? enter_column(counter, index) : enter_loop(counter, around, index, reduction->needs);
  double terms = runs_of(counter, &loop, needs | index->uses);
  count_node(&counter->work, reduction, terms);
  bool fuses = reduction->op == OP_SUM && body->op == OP_MULTIPLY;
  counter->work.instructions += terms * (!shared && !loop.is_unrolled) - terms * fuses;
  if (shared)
    counter->work.instructions +=
        runs_of(counter, NULL, needs) * SHUFFLE_STEP * log2(counter->column_threads);
  count_roots(counter, &loop, (ExprList){&body, 1, 1});
}

// Sums of subscripts fold into the offsets of loads, and neighbouring lanes share most of the rest.
static double share_of_integer_work(const Expr *expr) {
  if (expr->type != TYPE_I64 && (expr->type != TYPE_BOOL || type_is_float(expr->args[0]->type)))
    return 1;
  bool is_linear = expr->op == OP_ADD || expr->op == OP_SUBTRACT || expr->op == OP_MULTIPLY;
  return is_linear ? 0.2 : expr->op == OP_FLOOR_DIVIDE || expr->op == OP_MODULO ? 1.5 : 0.5;
}

// The nodes that only one side of the outermost choice by indices needs. A warp mostly takes one
// side.
static ExprMap one_sided_nodes(Arena *arena, ExprList nodes) {
  ExprMap sided = {.arena = arena};
  for (int i = nodes.count - 1; i >= 0 && !sided.count; i--) {
    const Expr *choice = nodes.items[i];
    if (choice->op != OP_SELECT || choice->nesting || !choice->args[1]->count ||
        !choice->args[2]->count || !choice->args[0]->count ||
        choice->args[0]->args[0]->type != TYPE_I64)
      continue;
    for (int side = 1; side <= 2; side++) {
      ExprList own = walk(arena, choice->args[side]);
      FOR_EACH (node, own) map_put(&sided, *node, map_get(&sided, *node) ? NULL : *node);
    }
  }
  return sided;
}

// The lanes of the vector along `index`, or 1.
static int lanes_along(const Counter *counter, const Loop *around, const Expr *index) {
  const Layout *layout = counter->layout;
  for (const Loop *loop = around; loop; loop = loop->outer)
    if (loop->index == index) return loop->is_column ? layout->column.vector : 1;
  for (const Axis *axis = layout->rows; axis < layout->rows + layout->axis_count; axis++)
    if (axis->indices.count && axis->indices.items[axis->indices.count - 1] == index)
      return axis->vector;
  return 1;
}

// How many lanes share `expr`, though it uses their index: `i // 64` is the same for a vector.
static int sharing_lanes(const Counter *counter, const Loop *around, const Expr *expr) {
  if (expr->op == OP_FLOOR_DIVIDE && expr->args[0]->op == OP_INDEX && is_constant(expr->args[1])) {
    int lanes = lanes_along(counter, around, expr->args[0]);
    return expr->args[1]->as.value.integer % lanes ? 1 : lanes;
  }
  int lanes = 1;
  for (int i = 0; i < expr->count && !is_reduction(expr); i++) {
    const int *own = map_get(&counter->sharing, expr->args[i]);
    if (own)
      lanes = *own;
    else if (expr->args[i]->uses & counter->vector_levels)
      return 1;
  }
  return lanes;
}

static void count_roots(Counter *counter, const Loop *around, ExprList roots) {
  Ir *ir = counter->ir;
  ExprList nodes = walk_all(ir->arena, roots.items, roots.count, outside_reductions, NULL);
  ExprMap sided = one_sided_nodes(ir->arena, nodes);
  FOR_EACH (node, nodes) {
    const Expr *expr = *node;
    if (!expr->count || expr->op == OP_INDEX || map_get(&counter->counted, expr)) continue;
    map_put(&counter->counted, expr, expr);
    double runs = runs_of(counter, around, true_needs(counter, expr));
    int lanes = sharing_lanes(counter, around, expr);
    if (lanes > 1) map_put(&counter->sharing, expr, COPY_ARRAY(ir->arena, &lanes, 1));
    if (is_reduction(expr)) {
      count_reduction(counter, around, expr);
    } else if (expr->op == OP_READ) {
      Access access = access_at(ir, expr->as.tensor, expr->args);
      access.read = expr;
      count_access(counter, around, access, runs);
    } else {
      count_node(&counter->work, expr,
                 runs / lanes * share_of_integer_work(expr) * (map_get(&sided, expr) ? 0.5 : 1));
    }
  }
}

static void count_store(Counter *counter, const Store *store) {
  Ir *ir = counter->ir;
  int rows = counter->stage->rows.count;
  Loop *loops = NEW_ARRAY(ir->arena, Loop, store->indices.count - rows + 1), *around = NULL;
  Levels needs = stage_row_levels(counter->stage);
  for (int i = rows; i < store->indices.count; i++) {
    const Expr *index = store->indices.items[i];
    loops[i - rows] =
        i == rows ? enter_column(counter, index) : enter_loop(counter, around, index, needs);
    around = &loops[i - rows];
    needs |= index->uses;
  }
  ExprList roots = {0};
  store_roots(ir->arena, store, &roots);
  count_roots(counter, around, roots);
  double runs = around ? runs_of(counter, around, needs) : runs_over_rows(counter, needs);
  if (!store->target || store->mode == STORE_TOTAL) {
    counter->work.instructions += runs;
  } else if (store->mode == STORE_ATOMIC && counter->layout->tallies &&
             !counter->layout->hashes_tallies) {
    counter->work.wavefronts += runs / WARP * 6;
    counter->work.instructions += 4 * runs;
  } else {
    double sectors =
        count_access(counter, around, access_at(ir, store->target, store->subscripts), runs);
    if (store->mode == STORE_ATOMIC) counter->work.atomics += sectors;
  }
}

// How many times a thread goes along its row: once for each reduction that waits for another.
static int passes_along_row(const Counter *counter) {
  Arena *arena = counter->ir->arena;
  const Stage *stage = counter->stage;
  ExprList reductions = row_reductions(arena, stage);
  ExprMap depths = {.arena = arena};
  int most = 0;
  FOR_EACH (reduction, reductions) {
    const Expr *followed =
        counter->layout->resident ? NULL : followed_maximum(counter->ir, *reduction);
    ExprList within = row_reductions_under(arena, stage, (ExprList){reduction, 1, 1});
    int *depth = NEW(arena, int);
    *depth = 1;
    FOR_EACH (other, within)
      if (*other != *reduction)
        *depth = (int)fmax(*depth, *(const int *)map_get(&depths, *other) + (*other != followed));
    map_put(&depths, *reduction, depth);
    most = (int)fmax(most, *depth);
  }
  bool stores = false;
  FOR_EACH (store, stage->stores) stores |= store_column(stage, store) != NULL;
  return (int)fmax(most + stores, 1);
}

static int resident_blocks_of(const Counter *counter) {
  const Layout *layout = counter->layout;
  int points = layout->column.serial * layout->column.vector;
  for (int i = 0; i < layout->axis_count; i++)
    points *= layout->rows[i].serial * layout->rows[i].vector;
  double registers = fmin(28 + points * (layout->resident ? 1.25 : 0.75), 128);
  double threads = fmin(counter->survey->c->facts->target.resident_threads, REGISTERS / registers);
  return (int)fmin(fmax(threads / block_threads(layout), 1), 32);
}

static double bytes_of_a_pass(const Counter *counter) {
  AccessList along = {0};
  FOR_EACH (access, counter->survey->accesses)
    if (access->read && access->heavy && stride_along(counter->ir, access, counter->survey->column))
      PUSH(counter->ir->arena, along, *access);
  FootprintList footprints = find_footprints(counter->ir, along);
  double bytes = 0;
  FOR_EACH (footprint, footprints) bytes += footprint->bytes;
  return bytes;
}

// A later pass finds its rows in L1 or L2 if all that are in flight fit there.
static void count_passes(Counter *counter, int passes, double length) {
  const Target *target = &counter->survey->c->facts->target;
  const Layout *layout = counter->layout;
  Work *work = &counter->work;
  double steps =
      ceil(length * layout->column.threads / counter->column_threads / axis_tile(layout->column));
  work->round_trips = layout->resident ? 1 + 0.3 * (passes - 1) : steps;
  if (layout->cluster || layout->tile_sums) work->round_trips += passes;
  if (layout->resident || passes == 1) return;
  double read = bytes_of_a_pass(counter);
  double in_flight = read * fmin(work->resident_blocks * target->multiprocessors / work->blocks, 1);
  work->instructions *= 1 + 0.25 * (passes - 1);
  if (2 * in_flight < L1_BYTES * fmin(target->multiprocessors, work->blocks)) {
    work->round_trips += 0.3 * steps * (passes - 1);
    return;
  }
  work->round_trips *= passes * WAIT_IN_A_LATER_PASS;
  work->l2_bytes += read * (passes - 1);
  work->memory_bytes += read * (passes - 1) * fmin(in_flight / target->l2_bytes, 1);
}

// What L2 cannot keep of a tensor is partly fetched from memory again.
static void count_refetches(Counter *counter) {
  double l2_bytes = counter->survey->c->facts->target.l2_bytes;
  FOR_EACH (traffic, counter->traffic) {
    double whole = tensor_bytes(counter->ir, traffic->tensor);
    counter->work.l2_bytes += traffic->bytes;
    if (whole > l2_bytes && traffic->bytes > 3 * whole)
      counter->work.memory_bytes += (traffic->bytes - 3 * whole) / 4;
  }
}

static void repeat_for_slices(Work *work, int slices) {
  work->blocks *= slices;
  work->instructions *= slices;
  work->l2_bytes *= slices;
}

Cost layout_cost(const Survey *survey, const Layout *layout) {
  Compilation *c = survey->c;
  Ir *ir = c->ir;
  if (survey->stage->live_rows) // the stage that lists these rows is charged for all the terms
    return cost_of(&c->facts->target,
                   &(Work){layout->blocks, block_threads(layout), WARP, .round_trips = 1});
  Stage stage = layout->scans_ragged_rows ? with_terms_for_ragged_scans(ir, survey->stage)
                                          : with_terms_for_scans(ir, survey->stage);
  Counter counter = {
      survey, layout, &stage, ir, .counted.arena = c->arena, .sharing.arena = c->arena};
  counter.has_common_reduction = has_common_reduction(c->arena, &stage);
  if (survey->column && layout->column.vector > 1) counter.vector_levels = survey->column->uses;
  for (const Axis *axis = layout->rows; axis < layout->rows + layout->axis_count; axis++)
    if (axis->vector > 1) counter.vector_levels |= axis_levels(*axis);
  double length = survey->column ? expected_trips(ir, survey->column) : 1;
  double row_blocks =
      layout->tile_sums ? ceil(length / axis_tile(layout->column)) : fmax(layout->cluster, 1);
  if (survey->stage->long_rows)
    row_blocks = ceil(length / survey->stage->long_rows->limits.longest);
  counter.column_threads = layout->column.threads * row_blocks;
  Work *work = &counter.work;
  work->threads = block_threads(layout);
  work->blocks = fmax(runs_over_rows(&counter, 0) / row_threads(layout) * row_blocks, 1);
  work->resident_blocks = resident_blocks_of(&counter);
  work->instructions = work->blocks * work->threads * THREAD_START;

  FOR_EACH (store, stage.stores) count_store(&counter, store);
  if (layout->scans_ragged_rows || stage_has_scans(ir, survey->stage))
    work->instructions += runs_over_rows(&counter, ~(Levels)0) * length * 8;
  count_footprints(c, work, survey->accesses);
  count_refetches(&counter);
  count_passes(&counter, survey->column ? passes_along_row(&counter) : 1, length);
  work->round_trips += counter.loop_trips;
  if (layout->blocks && layout->blocks < work->blocks) {
    if (layout->tally_slices > 1) repeat_for_slices(work, layout->tally_slices);
    work->round_trips *= work->blocks / layout->blocks / (layout->lookahead ? 2 : 1);
    work->blocks = layout->blocks;
  }
  return cost_of(&c->facts->target, work);
}
