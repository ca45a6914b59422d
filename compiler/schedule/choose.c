#include "compiler/schedule/choose.h"

#include "compiler/fuse/domain.h"
#include "compiler/fuse/scan.h"
#include "compiler/fuse/search.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/layouts.h"
#include "runtime/base/text.h"

#include <math.h>

// One block works through this many bytes in about the time that another launch takes.
enum { BYTES_WORTH_A_LAUNCH = 128 * 1024, SMALLEST_PART_BYTES = 32 * 1024 };
enum { BLOCK = 256, GUESSED_LONG_ROW = 1 << 24 };

static Survey survey_stage(Compilation *c, const Stage *stage) {
  return (Survey){c, stage, find_accesses(c->ir, stage), longest_column(c->ir, stage)};
}

// The bytes that neighbouring threads would fetch from far apart, were they spread along `index`.
static double scattered_bytes(const Survey *survey, const Expr *index) {
  Ir *ir = survey->c->ir;
  double bytes = 0;
  FOR_EACH (access, survey->accesses) {
    if (stride_along(ir, access, index) > 1 && stride_along(ir, access, survey->column))
      bytes += access->bytes;
  }
  return bytes;
}

static bool goes_down_columns(const Survey *survey) {
  if (survey->stage->groups || !survey->accesses.count) return false;
  if (paired_rows(survey).count) return true;
  ExprList order = rows_free_of_columns(survey);
  if (!order.count) return false;
  const Expr *row = order.items[order.count - 1];

  // Under a sliding window, neighbouring rows share nearly all that they read.
  bool slides = false;
  FOR_EACH (access, survey->accesses)
    slides |= access->heavy && stride_along(survey->c->ir, access, row) == 1 &&
              stride_along(survey->c->ir, access, survey->column) == 1;
  return slides || scattered_bytes(survey, row) < scattered_bytes(survey, survey->column);
}

// How many rows one block takes at full width.
static double rows_in_a_block(const Survey *survey) {
  Ir *ir = survey->c->ir;
  if (!goes_down_columns(survey)) return 1;
  if (paired_rows(survey).count) {
    Layout layout = pairwise_layout(survey);
    double rows = 1;
    for (int i = 0; i < layout.axis_count; i++) rows *= axis_tile(layout.rows[i]);
    return rows;
  }
  ExprList run = inner_run(ir, survey->accesses, rows_free_of_columns(survey));
  return fmin(typical_points(ir, run), WARP * fmax(aligned_vector(ir, survey->accesses, run), 4));
}

// Where rows are known to be few, a length that is left to run time may be vast.
static double length_to_plan_for(const Survey *survey, const Expr *column) {
  Ir *ir = survey->c->ir;
  bool unbounded = index_extent(ir, column)->range.high > INT32_MAX;
  return unbounded && fixed_points(ir, survey->stage->rows) && is_rectangular(ir->arena, column)
             ? GUESSED_LONG_ROW
             : typical_extent(ir, column);
}

static bool writes_along(const Stage *stage, const Expr *column) {
  FOR_EACH (store, stage->stores)
    if (store_column(stage, store) == column) return true;
  return false;
}

// Scans along rows pass their sums between blocks, but those down a few columns must read twice.
static bool choose_scan_split(const Survey *survey, Split *split) {
  Compilation *c = survey->c;
  const Stage *stage = survey->stage;
  if (!goes_down_columns(survey)) return false;
  FOR_EACH (store, stage->stores)
    if (store_column(stage, store) != survey->column ||
        store->indices.count > stage->rows.count + 1)
      return false;
  double point_bytes = fmax(bytes_read_along(c->ir, survey->accesses, survey->column),
                            survey->accesses.items[0].element_bytes);
  double step_bytes = typical_points(c->ir, stage->rows) * point_bytes;
  double length = length_to_plan_for(survey, survey->column);
  if (step_bytes >= SECTOR_BYTES * c->facts->target.multiprocessors ||
      length * SECTOR_BYTES < 2 * BYTES_WORTH_A_LAUNCH)
    return false;
  *split = (Split){survey->column,
                   power_of_two_for(SMALLEST_PART_BYTES / fmin(step_bytes, BLOCK), 1 << 30), true};
  return true;
}

bool choose_split(Compilation *c, const Stage *stage, Split *split) {
  ExprList first = first_reductions(c->arena, stage);
  if (stage->schedule || stage->groups || !(first.count || stage_has_scans(c->ir, stage)))
    return false;
  Survey survey = survey_stage(c, stage);
  if (!first.count) return choose_scan_split(&survey, split);
  bool down = goes_down_columns(&survey), writes_row = writes_along(stage, survey.column);
  // Parts for rows that may be many would take scratch in proportion to the pairs.
  if (paired_rows(&survey).count && !fixed_points(c->ir, stage->rows)) return false;
  bool nested = row_reductions(c->arena, stage).count > first.count;
  double rows = typical_points(c->ir, stage->rows), width = rows_in_a_block(&survey);
  double longest = length_to_plan_for(&survey, survey.column);
  bool fits = longest <= (double)longest_resident_row(&survey);
  if (!down && writes_row && fits && stage_columns(c->arena, stage).count == 1) return false;

  if (down && writes_row && holds_columns(&survey)) return false;

  double point_bytes = fmax(bytes_read_along(c->ir, survey.accesses, survey.column), 1);
  double narrowest =
      fmin(width, fmax(rows / c->facts->target.multiprocessors, SECTOR_BYTES / point_bytes));
  double wanted_blocks = 2 * threads_to_fill(c) / BLOCK, blocks = rows / width;
  // Parts that are held in registers spare a long row one of its passes.
  bool saves_a_pass =
      !down && nested && writes_row && !fits && is_constant(index_end(survey.column));
  if (!saves_a_pass &&
      (blocks >= wanted_blocks / 2 || longest * narrowest * point_bytes < BYTES_WORTH_A_LAUNCH))
    return false;

  *split = (Split){reduction_index(first.items[0]), .parts_first = down};
  double length = length_to_plan_for(&survey, split->column), step_bytes = width * point_bytes;
  if (!is_rectangular(c->arena, split->column) || length * step_bytes < BYTES_WORTH_A_LAUNCH)
    return writes_row && split->column != survey.column;
  double chunk = nested && !down ? 0 : length * blocks / wanted_blocks / (down ? 1 : 4);
  if (paired_rows(&survey).count) chunk = fmax(chunk, BLOCK);
  split->chunk = power_of_two_for(fmax(chunk, SMALLEST_PART_BYTES / step_bytes), 1 << 30);
  return true;
}

Layout choose_layout(Compilation *c, Stage *stage) {
  Survey survey = survey_stage(c, stage);
  Layout layout = !survey.column               ? map_layout(&survey)
                  : paired_rows(&survey).count ? pairwise_layout(&survey)
                  : goes_down_columns(&survey) ? column_layout(&survey)
                                               : row_layout(&survey);
  add_tallies(&survey, &layout);
  if (survey.column && paired_rows(&survey).count && layout.column.vector >= 4 &&
      search_by_groups(c->ir, stage, layout.column.vector))
    layout.column.vector = 1;
  return layout;
}

const char *describe_layout(Arena *arena, const Layout *layout) {
  Text text = {.arena = arena};
  int vector = layout->column.vector, points = layout->column.serial * vector;
  for (int i = 0; i < layout->axis_count; i++) {
    vector = (int)larger(vector, layout->rows[i].vector);
    points *= layout->rows[i].serial * layout->rows[i].vector;
  }
  text_add(&text, layout->schedule);
  if (layout->column.threads > 1)
    text_printf(&text, ", %d threads to a row",
                layout->column.threads * (int)larger(layout->cluster, 1));
  if (layout->cluster) text_printf(&text, " in a cluster of %d blocks", layout->cluster);
  if (layout->tile_sums) text_add(&text, "'s tile");
  if (points > 1) text_printf(&text, ", %d points to a thread", points);
  if (vector > 1) text_printf(&text, " in vectors of %d", vector);
  if (layout->resident) text_add(&text, ", held in registers");
  if (layout->peeled) text_add(&text, ", heads peeled");
  if (layout->exchanged || layout->staged) text_add(&text, ", through shared memory");
  if (layout->tallies) text_printf(&text, ", private copies: %d", layout->tallies);
  return text_string(&text);
}
