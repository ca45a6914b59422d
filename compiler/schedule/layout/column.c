#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/layout/layouts.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/scan.h"

#include <math.h>

enum { THREADS = 256, BYTES_IN_FLIGHT = 64, MOST_SLOTS = 16, HELD_POINTS = 32, MERGED_LANES = 4 };
enum { SQUARE_SIDE = 8 };

ExprList rows_free_of_columns(const Survey *survey) {
  Arena *arena = survey->c->arena;
  ExprList columns = stage_columns(arena, survey->stage), free = {0};
  Levels bounding = 0;
  FOR_EACH (column, columns) bounding |= (*column)->needs;
  FOR_EACH (row, survey->stage->rows)
    if (!((*row)->uses & bounding)) PUSH(arena, free, *row);
  return in_memory_order(survey->c->ir, free, survey->accesses.items);
}

// A few rows that lie side by side: one thread takes them all, for several steps of the column.
static void span_tiny_run(const Survey *survey, Axis *inner, Axis *column) {
  Ir *ir = survey->c->ir;
  const Access *lead = survey->accesses.items;
  inner->vector = (int)fixed_points(ir, inner->indices);
  int bytes = inner->vector * lead->element_bytes;
  if (stride_along(ir, lead, survey->column) == inner->vector)
    column->vector = (int)larger(VECTOR_BYTES / (bytes & -bytes), 1);
}

// With few rows, narrower blocks leave more threads for the column.
static void narrow_to_fill(const Survey *survey, Axis *inner) {
  Compilation *c = survey->c;
  double rows = typical_points(c->ir, survey->stage->rows);
  int element_bytes = survey->accesses.items[0].element_bytes;
  while (rows < axis_tile(*inner) * c->facts->target.multiprocessors &&
         axis_tile(*inner) * element_bytes > SECTOR_BYTES)
    *(inner->threads > 8 || inner->vector == 1 ? &inner->threads : &inner->vector) /= 2;
}

// Narrows a block until its registers hold the rows' whole columns. False if none is narrow enough.
static bool hold_columns(const Survey *survey, Axis *inner, Axis *column) {
  Compilation *c = survey->c;
  const Expr *extent = index_extent(c->ir, survey->column);
  if (!needs_row_again(survey) || !is_constant(extent) || extent->range.high <= WARP ||
      stage_has_scans(c->ir, survey->stage) || stage_columns(c->arena, survey->stage).count > 1)
    return false;
  int vector = (int)smaller(aligned_vector(c->ir, survey->accesses, inner->indices), MERGED_LANES);
  int points = points_in_registers(c->ir, survey->accesses,
                                   inner->indices.items[inner->indices.count - 1], 2 * HELD_POINTS);
  points = affordable_points(c->arena, survey->stage, points);
  if (survey->accesses.items[0].element_bytes > 2) points -= points / 4; // narrow ones stay packed
  for (int threads = WARP;
       threads * vector * survey->accesses.items[0].element_bytes >= SECTOR_BYTES; threads /= 2) {
    int64_t slots = divide_up(extent->range.high, THREADS / threads);
    if (slots * vector > points || typical_points(c->ir, inner->indices) < threads * vector)
      continue;

    *inner = (Axis){inner->indices, 1, threads, vector};
    *column = (Axis){.serial = (int)slots, .threads = THREADS / threads, .vector = 1};
    return true;
  }
  return false;
}

bool holds_columns(const Survey *survey) {
  Axis inner = plain_axis(inner_run(survey->c->ir, survey->accesses, rows_free_of_columns(survey))),
       column;
  return hold_columns(survey, &inner, &column);
}

// Columns that are read across and written along, as when blocks are quantised and transposed. Each
// thread turns a square in its registers, and neighbouring threads write one column between them.
static bool turn_columns(const Survey *survey, Axis *inner, Axis *column) {
  Compilation *c = survey->c;
  const Expr *extent = index_extent(c->ir, survey->column);
  AccessList along = {0}, across = {0};
  FOR_EACH (access, survey->accesses) {
    bool is_along = !access->read && stride_along(c->ir, access, survey->column) == 1;
    if (access->heavy && is_along) PUSH(c->arena, along, *access);
    if (access->heavy && access->read) PUSH(c->arena, across, *access);
  }
  if (!along.count || !across.count || !is_constant(extent) ||
      stage_has_scans(c->ir, survey->stage) || stage_columns(c->arena, survey->stage).count > 1)
    return false;
  ExprList columns = {(const Expr **)&survey->column, 1, 1};
  int high = (int)smaller(aligned_vector(c->ir, along, columns), SQUARE_SIDE);
  int wide = (int)smaller(aligned_vector(c->ir, across, inner->indices),
                          affordable_points(c->arena, survey->stage, 2 * HELD_POINTS) / high);
  int64_t threads = extent->range.high / high;
  if (high < 2 || wide < 2 || threads < 1 || threads > WARP / 2 || threads & (threads - 1) ||
      extent->range.high % high)
    return false;
  *inner = (Axis){inner->indices, 1, THREADS / (int)threads, wide};
  *column = (Axis){.serial = 1, .threads = (int)threads, .vector = high};
  return true;
}

typedef struct {
  int row_threads;
  double slots; // a multiple of the usual bytes in flight
} ColumnVariant;

// Deals the rows that lie side by side to lanes and threads. Vectors that straddle halve the slots.
static void deal_rows(const Survey *survey, ColumnVariant *variant, Axis *inner, Axis *column) {
  Ir *ir = survey->c->ir;
  int most = affordable_points(ir->arena, survey->stage, HELD_POINTS);
  if (is_tiny(fixed_points(ir, inner->indices)) && most == HELD_POINTS) {
    span_tiny_run(survey, inner, column);
    return;
  }
  inner->vector = (int)smaller(aligned_vector(ir, survey->accesses, inner->indices), most);
  // An odd pitch of 16-bit elements is better read in vectors that straddle aligned ones.
  const Access *lead = survey->accesses.items;
  if (!stage_has_scans(ir, survey->stage) && inner->vector == 1 && lead->element_bytes == 2 &&
      lead->read && !lead->tensor->buffer->strides && !needs_row_again(survey) &&
      most == HELD_POINTS && typical_points(ir, inner->indices) >= THREADS) {
    inner->vector = full_vector(ir, survey->accesses, inner->indices);
    variant->slots /= 2;
  }
  int narrowness = inner->vector * lead->element_bytes <= 4 ? 4 : 1;
  inner->threads = power_of_two_for(typical_points(ir, inner->indices) / inner->vector,
                                    (int)smaller(variant->row_threads * narrowness, THREADS));
  narrow_to_fill(survey, inner);
}

// Gives the column its slots, and those of a block's threads that the rows cannot keep busy.
static void deal_column(const Survey *survey, double slots, ExprList order, Axis *inner,
                        Axis *column) {
  Compilation *c = survey->c;
  Ir *ir = c->ir;
  int most = affordable_points(c->arena, survey->stage, HELD_POINTS);
  double length = typical_extent(ir, survey->column),
         rows = typical_points(ir, survey->stage->rows);
  // The longest of some ragged rows sets the pace, and waits for memory at each step.
  if (is_led_by_data(c->arena, survey->column->args, 1)) slots *= 4;
  int points = inner->vector * column->vector;
  double bytes =
      points * fmax(bytes_read_along(ir, survey->accesses, order.items[order.count - 1]), 1);
  column->serial = power_of_two_for(fmin(slots * BYTES_IN_FLIGHT / bytes, length / column->vector),
                                    (int)smaller(MOST_SLOTS, 2 * most / points));
  double sharers = fmin(length / column->serial / column->vector,
                        8 * threads_to_fill(c) / (rows / inner->vector));
  column->threads = power_of_two_for(sharers, THREADS / inner->threads);
  inner->threads = THREADS / column->threads;
  // Rows with ranges of their own have a block each, which the few beside them cannot fill.
  int needed = power_of_two_for(typical_points(ir, order) / inner->vector, THREADS);
  if (order.count < survey->stage->rows.count && needed < inner->threads) {
    inner->threads = needed;
    column->threads = (int)larger(column->threads, WARP / needed);
    column->serial = power_of_two_for(length / column->threads / column->vector, column->serial);
  }
}

Layout column_layout(const Survey *survey) {
  static const ColumnVariant variants[] = {{32, 1},  {32, 2},   {16, 1}, {64, 1},
                                           {128, 1}, {32, 0.5}, {8, 1}};
  Compilation *c = survey->c;
  Ir *ir = c->ir;
  ColumnVariant variant = variants[pick_variant(survey, COUNT_OF(variants))];
  Layout layout = layout_start(stage_has_scans(ir, survey->stage) ? "column scan" : "column");
  ExprList order = rows_free_of_columns(survey);
  // All the rows of a block then take the same steps along the column.
  add_axis(&layout, plain_axis(indices_without(c->arena, survey->stage->rows, order)));
  Axis inner = plain_axis(inner_run(ir, survey->accesses, order)), *column = &layout.column;

  layout.column_slowest = !turn_columns(survey, &inner, column);
  if (!layout.column_slowest || hold_columns(survey, &inner, column)) {
    layout.resident = true;
    add_axes_along(ir, &layout, order, inner);
    return layout;
  }
  deal_rows(survey, &variant, &inner, column);
  deal_column(survey, variant.slots, order, &inner, column);
  add_axes_along(ir, &layout, order, inner);

  const Expr *extent = index_extent(ir, survey->column);
  layout.resident = is_constant(extent) && extent->range.high > 0 &&
                    extent->range.high <= axis_tile(*column) &&
                    stage_columns(c->arena, survey->stage).count == 1;
  return layout;
}
