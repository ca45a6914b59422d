// Each row meets every point of the column. A warp keeps to one point at a time, which shared
// memory broadcasts, and each thread uses it for several rows held in registers.
#include "compiler/ir/range.h"
#include "compiler/schedule/layout/layouts.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/scan.h"

#include <math.h>

enum {
  THREADS = 256,
  FEWEST_ROWS = 256,
  SHORTEST_COLUMN = 64,
  HELD_WORDS = 64,
  MOST_WORDS = 160,
  ROWS_OF_ANY_COUNT = 4,
  STEPS_WORTH_A_MERGE = 64
};

ExprList paired_rows(const Survey *survey) {
  Ir *ir = survey->c->ir;
  const Stage *stage = survey->stage;
  ExprList paired = {0};
  if (stage->groups || stage_has_scans(ir, stage) ||
      typical_extent(ir, survey->column) < SHORTEST_COLUMN)
    return paired;
  FOR_EACH (store, stage->stores)
    if (store->target && store_column(stage, store)) return paired;
  Levels along = 0, held = 0;
  FOR_EACH (access, survey->accesses) {
    if (access->read)
      *(stride_along(ir, access, survey->column) ? &along : &held) |= access->offset->uses;
  }
  ExprList rows = rows_free_of_columns(survey);
  FOR_EACH (row, rows)
    if ((*row)->uses & held & ~along) PUSH(ir->arena, paired, *row);
  return typical_points(ir, paired) >= FEWEST_ROWS ? paired : (ExprList){0};
}

// The registers that one row's own operands take.
static double words_for_a_row(const Survey *survey, ExprList paired) {
  Ir *ir = survey->c->ir;
  double words = 1, rows = typical_points(ir, paired);
  FOR_EACH (access, survey->accesses) {
    if (!access->read || stride_along(ir, access, survey->column)) continue;
    double points = 1;
    FOR_EACH (row, survey->stage->rows)
      if ((*row)->uses & access->offset->uses) points *= typical_extent(ir, *row);
    words += access->bytes / fmax(points, rows) / 4;
  }
  return words;
}

// A few components of one result, such as a force's, share a thread and so the work on each pair.
static Axis components(const Survey *survey, ExprList paired) {
  ExprList rest = indices_without(survey->c->arena, rows_free_of_columns(survey), paired);
  FOR_EACH (row, rest) {
    ExprList one = {row, 1, 1};
    int64_t points = fixed_points(survey->c->ir, one);
    if (is_tiny(points) && (*row)->as.number > paired.items[0]->as.number)
      return (Axis){one, 1, 1, (int)points};
  }
  return plain_axis((ExprList){0});
}

Layout pairwise_layout(const Survey *survey) {
  static const struct {
    int rows, steps, row_threads;
  } variants[] = {{8, 8, 256}, {8, 8, 32}, {8, 8, 64}, {4, 16, 32}, {4, 16, 64}, {8, 8, 128}};
  Compilation *c = survey->c;
  __typeof__(*variants) variant = variants[pick_variant(survey, COUNT_OF(variants))];
  Layout layout = layout_start("pairwise");

  layout.column_slowest = layout.staged = true;
  ExprList paired = paired_rows(survey),
           rest = indices_without(c->arena, survey->stage->rows, paired);
  Axis inner = components(survey, paired);
  double words = words_for_a_row(survey, paired) + inner.vector;
  // Told that one block will do, the CUDA compiler spends registers on a better schedule.
  layout.resident_blocks = 1;
  // Only an unrolled loop leaves a row's operands in registers.
  if (words > HELD_WORDS / 4.0 && words < MOST_WORDS) layout.longest_unrolled = (int)words;
  // The loop is all there is, so it may be twice as long as another schedule's.
  int points = 2 * affordable_points(c->arena, survey->stage, variant.rows * variant.steps / 2);
  double rows =
      fixed_points(c->ir, paired) ? typical_points(c->ir, paired) / WARP : ROWS_OF_ANY_COUNT;
  rows = fmin(rows, HELD_WORDS / words);
  Axis own = {paired, power_of_two_for(rows, (int)smaller(variant.rows, points)),
              variant.row_threads, 1};

  layout.column.vector = power_of_two_for(
      fmin((double)points / own.serial / inner.vector, HELD_WORDS / words), variant.steps);
  // Warps share a row if it is long enough to repay their merging, or if rows are few.
  double steps = typical_extent(c->ir, survey->column) / layout.column.vector;
  double threads = typical_points(c->ir, survey->stage->rows) / own.serial / inner.vector;
  layout.column.threads =
      power_of_two_for(fmax(steps / STEPS_WORTH_A_MERGE, fmin(steps, threads_to_fill(c) / threads)),
                       THREADS / own.threads);
  own.threads = power_of_two_for(fmax(typical_points(c->ir, paired) / own.serial, WARP),
                                 THREADS / layout.column.threads);
  add_axis(&layout, plain_axis(indices_without(c->arena, rest, inner.indices)));
  add_axis(&layout, own);
  add_axis(&layout, inner);
  return layout;
}
