#include "compiler/codegen/function.h"
#include "compiler/codegen/prefix.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/layout/layouts.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/hazard.h"
#include "compiler/stage/online.h"
#include "compiler/stage/scan.h"
#include "compiler/transform/totals.h"

#include <math.h>

enum {
  SMALLEST_BLOCK = 128,
  COMMON_BLOCK = 256,
  ROOMY_BLOCK = 512, // two of these fit a multiprocessor, so one loads while the other reduces
  LARGEST_BLOCK = 1024,
  HELD_POINTS = 32,
  MOST_SLOTS = 16,
  FEWEST_THREADS = 8,        // to a row, so that they read whole lines
  SHORTEST_PEELED_ROW = 128, // in vectors of the width that needs no peeling
  SHARING_ROWS = 4,
  MANY_ACCESSES = 5,
  REGISTERS = 65536,
  WORKING_REGISTERS = 32,
  BYTES_FOR_A_NORM = 8, // of matrices, that a thread reads for each point that it normalises
};

typedef struct {
  int slots, threads; // of one thread, and of a block that streams a row or is one of a cluster
  double megabytes;   // how far ahead to prefetch, where blocks wait for each other
} RowVariant;

static const RowVariant variants[] = {{4, 256, 2},   {2, 256, 2}, {8, 256, 2},   {4, 512, 2},
                                      {2, 512, 2},   {4, 128, 2}, {2, 128, 2},   {4, 256, 0},
                                      {4, 256, 1.5}, {4, 256, 1}, {4, 256, 2.25}};

static ExprList only(const Expr *const *index) { return (ExprList){(const Expr **)index, 1, 1}; }

static int accesses_along(const Survey *survey) {
  int count = 0;
  FOR_EACH (access, survey->accesses)
    count += access->heavy && access->offset->uses & survey->column->uses;
  return count;
}

// What is done with the results of a row's reductions is not unrolled along the row.
static int affordable_along_row(const Survey *survey, int wanted) {
  Arena *arena = survey->c->arena;
  Stage unrolled = *survey->stage;
  if (!stores_along_rows(&unrolled)) {
    ExprList reductions = row_reductions(arena, &unrolled);
    unrolled.stores.count = unrolled.stores.capacity = 0;
    FOR_EACH (reduction, reductions)
      PUSH(arena, unrolled.stores,
           (Store){STORE_FAULT, .indices = unrolled.rows, .value = *reduction,
                   .condition = ir_bool(survey->c->ir, true)});
  }
  return affordable_points(arena, &unrolled, wanted);
}

static int held_points(const Survey *survey) {
  Compilation *c = survey->c;
  double bytes = bytes_read_along(c->ir, survey->accesses, survey->column);
  bool is_crowded = bytes > 8 || accesses_along(survey) > MANY_ACCESSES || survey->stage->groups;
  int points = is_crowded ? HELD_POINTS / 2 : HELD_POINTS;
  return affordable_along_row(survey,
                              points_in_registers(c->ir, survey->accesses, survey->column, points));
}

static bool can_use_clusters(const Survey *survey) {
  Target target = survey->c->facts->target;
  return target.largest_cluster > 1 && !survey->stage->groups &&
         row_reductions(survey->c->arena, survey->stage).count &&
         !stage_has_scans(survey->c->ir, survey->stage);
}

int64_t longest_resident_row(const Survey *survey) {
  return (int64_t)held_points(survey) * LARGEST_BLOCK *
         (can_use_clusters(survey) ? survey->c->facts->target.largest_cluster : 1);
}

bool must_hold_rows(const Survey *survey) {
  return stage_hazard(survey->c->ir, survey->stage) == HAZARD_ALONG_ROW;
}

bool needs_row_again(const Survey *survey) {
  if (must_hold_rows(survey)) return true;
  Arena *arena = survey->c->arena;
  const Stage *stage = survey->stage;
  ExprList reductions = row_reductions(arena, stage);
  if (reductions.count && stores_along_rows(stage)) return true;
  FOR_EACH (reduction, reductions) {
    int within = row_reductions_under(arena, stage, only(reduction)).count - 1;
    if (within > (followed_maximum(survey->c->ir, *reduction) != NULL)) return true;
  }
  return false;
}

const Expr *read_to_peel(const Survey *survey) {
  Ir *ir = survey->c->ir;
  if (survey->stage->groups || stage_columns(ir->arena, survey->stage).count > 1) return NULL;
  FOR_EACH (access, survey->accesses) {
    if (access->read && access->heavy && !access->in_loop && !access->read->nesting &&
        access->tensor->buffer->alignment == VECTOR_BYTES &&
        stride_along(ir, access, survey->column) == 1)
      return access->read;
  }
  return NULL;
}

static void choose_vector(const Survey *survey, Layout *layout) {
  Ir *ir = survey->c->ir;
  double length = typical_extent(ir, survey->column);
  int most = power_of_two_for(length, affordable_points(ir->arena, survey->stage, HELD_POINTS));
  int full = (int)smaller(full_vector(ir, survey->accesses, only(&survey->column)), most);
  int aligned = (int)smaller(aligned_vector(ir, survey->accesses, only(&survey->column)), most);
  bool worth_peeling = length >= (aligned * 4 <= full ? 4 * full : SHORTEST_PEELED_ROW * aligned);
  if (is_led_by_data(ir->arena, survey->column->args, 1)) // it may be one of a few points
    worth_peeling &= expected_trips(ir, survey->column) >= length;
  if (aligned < full && worth_peeling) layout->peeled = read_to_peel(survey);
  layout->column.vector = layout->peeled ? full : aligned;
}

// A power of two up to a warp, and whole warps from there.
static int team_for(double threads) {
  return threads <= WARP ? power_of_two_for(threads, WARP) : WARP * (int)ceil(threads / WARP);
}

static void look_ahead(const Survey *survey, RowVariant variant, Layout *layout) {
  double bytes = bytes_read_along(survey->c->ir, survey->accesses, survey->column);
  if (bytes)
    layout->lookahead = (int)(variant.megabytes * (1 << 20) / bytes / axis_tile(layout->column));
}

// A row then has a multiprocessor to itself, and the more threads share it the sooner it ends.
static bool has_few_rows(const Survey *survey, int blocks_each) {
  Compilation *c = survey->c;
  return typical_points(c->ir, survey->stage->rows) * blocks_each <=
         c->facts->target.multiprocessors;
}

// The slots that small blocks need are limited by registers, of which a point takes about one.
static void spread_over_cluster(const Survey *survey, int64_t vectors, RowVariant variant,
                                Layout *layout) {
  Axis *column = &layout->column;
  int along = 0; // a lean row reads one tensor and writes one, besides a few values of its own
  FOR_EACH (access, survey->accesses) along += !!(access->offset->uses & survey->column->uses);
  int most_slots = (int)larger((along <= 2 ? 2 : 1) * held_points(survey) / column->vector, 1);
  layout->cluster = power_of_two_for((double)vectors / variant.slots / variant.threads,
                                     survey->c->facts->target.largest_cluster);
  double share = ceil((double)vectors / layout->cluster);
  double threads = has_few_rows(survey, layout->cluster) ? LARGEST_BLOCK : variant.threads;
  column->threads = team_for(fmax(share / most_slots, fmin(share / variant.slots, threads)));
  column->serial = (int)ceil(share / column->threads);
  int points = column->serial * column->vector;
  if (points > HELD_POINTS)
    layout->resident_blocks = (int)larger(REGISTERS / column->threads / (points + points / 4), 1);
  look_ahead(survey, variant, layout);
}

static void hold_row(const Survey *survey, int64_t vectors, int slots, RowVariant variant,
                     Layout *layout) {
  Axis *column = &layout->column;
  int most_slots = (int)larger(smaller(held_points(survey) / column->vector, MOST_SLOTS), 1);
  slots = (int)smaller(slots, most_slots);
  layout->resident = true;
  int64_t roomy = has_few_rows(survey, 1) ? LARGEST_BLOCK : ROOMY_BLOCK;
  if (vectors > roomy * slots) slots = most_slots;
  if (vectors > ROOMY_BLOCK * (int64_t)most_slots && slots == most_slots &&
      can_use_clusters(survey)) {
    spread_over_cluster(survey, vectors, variant, layout);
    if (layout->cluster > 1) return;
    *layout =
        (Layout){layout->schedule, .column = *column, .resident = true, .peeled = layout->peeled};
  }
  double threads = fmax((double)vectors / slots, fmin((double)vectors, FEWEST_THREADS));
  column->threads = (int)smaller(team_for(threads), LARGEST_BLOCK);
  column->serial = (int)divide_up(vectors, column->threads);
  if (column->threads > WARP) column->threads = team_for((double)vectors / column->serial);
}

// A thread takes whole rows, as many as fill its vectors.
static Layout tiny_rows(const Survey *survey, Layout layout, ExprList order, int length) {
  Ir *ir = survey->c->ir;
  int bytes = survey->accesses.count ? length * survey->accesses.items[0].element_bytes : 1;
  int rows = (int)larger(VECTOR_BYTES / (bytes & -bytes), 1);
  int most = affordable_points(ir->arena, survey->stage, HELD_POINTS) / length;
  layout.column = (Axis){.serial = 1, .threads = 1, .vector = length};
  layout.resident = true;
  layout.peeled = NULL;
  rows = power_of_two_for(fmin(rows, typical_points(ir, order)), most);
  add_axis(&layout, (Axis){order, 1, order.count ? SMALLEST_BLOCK : 1, rows});
  return layout;
}

// Whether what all rows read outweighs what each reads for itself, so a thread should take several.
static bool rows_share_reads(const Survey *survey) {
  Ir *ir = survey->c->ir;
  double shared = 0;
  FOR_EACH (access, survey->accesses) {
    if (access->read && !(access->offset->needs & stage_row_levels(survey->stage)))
      shared += fmin(stride_along(ir, access, survey->column), 1) * access->element_bytes;
  }
  return shared > 2 * bytes_read_along(ir, survey->accesses, survey->column);
}

// What is read for each point of a row, where the rows of some matrices meet the same vectors.
typedef struct {
  int of_matrices, of_vectors;
} PointBytes;

static bool only_sums_products(const Survey *survey) {
  ExprList reductions = row_reductions(survey->c->arena, survey->stage);
  FOR_EACH (reduction, reductions) {
    const Expr *term = reduction_body(*reduction);
    if (term->op != OP_MULTIPLY || term->args[0]->op != OP_READ || term->args[1]->op != OP_READ)
      return false;
  }
  return true;
}

// Both are 0 unless the stage is such a product, with perhaps a norm of the vectors before it.
static PointBytes bytes_of_a_point(const Survey *survey, bool has_norm) {
  PointBytes bytes = {0};
  if (stores_along_rows(survey->stage) || !(has_norm || only_sums_products(survey))) return bytes;
  FOR_EACH (access, survey->accesses) {
    if (!access->read || !stride_along(survey->c->ir, access, survey->column)) continue;
    bool is_own = access->offset->needs & stage_row_levels(survey->stage);
    *(is_own ? &bytes.of_matrices : &bytes.of_vectors) += access->element_bytes;
  }
  return bytes.of_matrices && bytes.of_vectors ? bytes : (PointBytes){0};
}

// Told nothing, the CUDA compiler would spare registers by loading each vector just before its use.
static void make_room_for_loads(PointBytes bytes, int rows, Layout *layout) {
  int points = layout->column.serial * layout->column.vector;
  int registers = (rows * bytes.of_matrices + bytes.of_vectors) * points / 4 + WORKING_REGISTERS;
  layout->resident_blocks = (int)larger(REGISTERS / block_threads(layout) / registers, 1);
}

// With too few rows to fill the GPU, each tile of a row gets a block.
static bool scan_across_blocks(const Survey *survey, RowVariant variant, Layout *layout) {
  Compilation *c = survey->c;
  const Stage *stage = survey->stage;
  Axis column = {.threads = (int)larger(variant.threads, COMMON_BLOCK),
                 .vector = layout->column.vector};
  // Blocks spend long waiting for each other, so each holds as much as it can. Narrow elements make
  // too few bytes for that to keep the memory busy, and are read again from the cache instead.
  double bytes = bytes_read_along(c->ir, survey->accesses, survey->column);
  bool narrow = bytes < 4;
  int points = held_points(survey);
  int scans = 0, scanned_bytes = 0;
  FOR_EACH (store, stage->stores) {
    ScanList own = store_scans(c->ir, stage, store);
    FOR_EACH (scan, own) {
      scans += values_in_state(scan);
      scanned_bytes += values_in_state(scan) * type_info[scan->term->type].bytes;
    }
  }
  bool lean = !narrow && points == HELD_POINTS && survey->accesses.count <= 2 &&
              scanned_bytes <= 4 && !target_has(&c->facts->target, NEEDS_MORE_REGISTERS);
  if (lean) points += points / 2;
  column.serial = (int)larger(smaller(3 * (int64_t)variant.slots, points / column.vector), 1);
  if (!scans || row_reductions(c->arena, stage).count || stage->groups ||
      stage_columns(c->arena, stage).count > 1 ||
      typical_points(c->ir, stage->rows) * COMMON_BLOCK >= 2 * threads_to_fill(c))
    return false;
  const Expr *length = index_extent(c->ir, survey->column);
  if (length->range.high < 4 * (int64_t)axis_tile(column)) return false;
  FOR_EACH (store, stage->stores)
    if (!store_column(stage, store)) return false;
  layout->column = column;
  layout->resident = true;
  add_axis(layout, plain_axis(stage->rows));
  if (narrow) variant.megabytes *= 2;
  look_ahead(survey, variant, layout);
  if (narrow) {
    layout->totals_ahead = layout->lookahead;
    layout->lookahead = 0;
  }
  if (lean) layout->resident_blocks = 3 * COMMON_BLOCK / column.threads;

  const Expr **words = NEW(c->arena, const Expr *);
  layout->tile_sums = scratch_tensor(c, "tile_sums", TYPE_I64, 1, words);
  *words = scaled(c->ir, layout_tiles(c->ir, stage, layout), (int64_t)scans * WORDS_FOR_A_TILE);
  return true;
}

static bool rescales_online(const Survey *survey) {
  ExprList reductions = row_reductions(survey->c->arena, survey->stage);
  FOR_EACH (reduction, reductions)
    if (followed_maximum(survey->c->ir, *reduction)) return true;
  return false;
}

static void stream_row(const Survey *survey, RowVariant variant, int slots, Layout *layout) {
  Ir *ir = survey->c->ir;
  Axis *column = &layout->column;
  // A step's points wait in registers for their maximum, and too many would crowd out other blocks.
  bool full = typical_points(ir, survey->stage->rows) * COMMON_BLOCK >= threads_to_fill(survey->c);
  if (full && column->vector * slots >= HELD_POINTS && rescales_online(survey)) slots /= 2;
  double vectors = typical_extent(ir, survey->column) / column->vector;
  column->serial =
      power_of_two_for(fmin(slots, vectors / 4 / WARP), held_points(survey) / column->vector);
  column->threads = power_of_two_for(vectors / column->serial / 4, variant.threads);
  // The longest of some ragged rows sets the pace, and waits for memory at each step.
  if (is_led_by_data(ir->arena, survey->column->args, 1))
    column->serial = (int)larger(column->serial, 2);
  // A scan shuffles inside its loop, so a warp may not hold rows that take different steps.
  layout->scans_ragged_rows =
      !stage_has_scans(ir, survey->stage) && has_ragged_scans(ir, survey->stage);
  if (stage_has_scans(ir, survey->stage) || layout->scans_ragged_rows)
    column->threads = (int)larger(column->threads, SMALLEST_BLOCK);
  if (vectors >= 4 * WARP) column->threads = (int)larger(column->threads, 2 * WARP);
  layout->loads_eagerly =
      layout->peeled && !stage_writes_buffer(survey->stage, layout->peeled->as.tensor->buffer);
}

// The most that the stage's one column takes, if that is fixed and it is never empty; otherwise 0.
static int64_t bounded_length(const Survey *survey) {
  Range range = index_extent(survey->c->ir, survey->column)->range;
  bool single = stage_columns(survey->c->arena, survey->stage).count == 1;
  bool near_enough = range.low == range.high || needs_row_again(survey);
  return single && range.low > 0 && range.high < INT32_MAX && near_enough ? range.high : 0;
}

// A block stays for many rows, to keep their totals, and fetches each next one early.
static void stay_for_totals(const Survey *survey, RowVariant variant, Axis *rows, Layout *layout) {
  int groups = survey->stage->groups;
  if (typical_extent(survey->c->ir, survey->column) < LONG_TOTALLED_ROW)
    rows->threads =
        (int)larger(smaller(SMALLEST_BLOCK / layout->column.threads, groups & -groups), 1);
  layout->column.threads = (int)larger(layout->column.threads, WARP / rows->threads);
  layout->blocks = groups / rows->threads;
  if (variant.megabytes && layout->resident) layout->lookahead = layout->blocks;
}

Layout row_layout(const Survey *survey) {
  Compilation *c = survey->c;
  Ir *ir = c->ir;
  const Stage *stage = survey->stage;
  Layout layout = layout_start(stage_has_scans(ir, stage) ? "scan" : "row");
  Axis axis = plain_axis(in_memory_order(ir, stage->rows, survey->accesses.items));
  int64_t length = bounded_length(survey);
  bool even = rows_free_of_columns(survey).count == stage->rows.count;
  if (is_tiny(length) && is_rectangular(c->arena, survey->column))
    return tiny_rows(survey, layout, axis.indices, (int)length);

  choose_vector(survey, &layout);
  RowVariant variant = variants[pick_variant(survey, COUNT_OF(variants))];
  if (scan_across_blocks(survey, variant, &layout)) return layout;
  int vector = layout.column.vector, slots = variant.slots;
  if (vector * bytes_read_along(ir, survey->accesses, survey->column) < 8) slots *= 2;
  double rows = typical_points(ir, axis.indices);
  bool again = needs_row_again(survey), several = even && !layout.peeled && !stage->groups;
  bool has_norm = has_common_reduction(c->arena, stage);
  PointBytes bytes = bytes_of_a_point(survey, has_norm);
  if (several && !again && rows * WARP >= threads_to_fill(c) && rows_share_reads(survey)) {
    axis.serial = SHARING_ROWS * (slots > SHARING_ROWS ? 2 : 1);
    slots = 1;
  } else if (several && has_norm && bytes.of_matrices) { // its rows share the work of the norm
    axis.serial = (int)larger(BYTES_FOR_A_NORM / bytes.of_matrices, 1);
    slots = (int)larger(slots / 2, 1);
  }
  int64_t vectors = divide_up(length + (layout.peeled ? vector - 1 : 0), vector);
  bool holds = again ? vectors * vector <= longest_resident_row(survey)
                     : vectors <= (int64_t)variant.threads * slots / axis.serial;
  if (length && (holds || stage->groups || must_hold_rows(survey))) {
    if (fixed_points(ir, axis.indices) && !has_norm)
      slots = power_of_two_for(rows * (double)vectors / threads_to_fill(c), slots);
    hold_row(survey, vectors, slots, variant, &layout);
    if (several && axis.serial == 1 && slots > 1 && layout.column.serial == 1 && !layout.cluster)
      axis.serial = 2;
  } else {
    stream_row(survey, variant, slots, &layout);
  }
  if (stage->groups) {
    stay_for_totals(survey, variant, &axis, &layout);
  } else if (!stage->rows.count) { // an axis with no index would hide the row's reductions
    layout.column.threads = (int)larger(layout.column.threads, WARP);
    axis = plain_axis(stage->rows);
  } else if (!layout.cluster) {
    axis.threads = (int)larger(SMALLEST_BLOCK / layout.column.threads, 1);
    axis.threads = power_of_two_for(fmax(rows, (double)WARP / layout.column.threads), axis.threads);
  }
  layout.loads_by_slot = layout.peeled && layout.resident;
  add_axis(&layout, axis);
  bool fills = layout.column.threads >= WARP && 4 * rows * WARP >= threads_to_fill(c);
  if (several && bytes.of_matrices && !layout.cluster && (has_norm || fills))
    make_room_for_loads(bytes, axis.serial, &layout);
  return layout;
}
