// Rows whose lengths come from data. No guess about those can be trusted, so lanes are dealt out at
// run time, and the longest rows are taken in parts.
#include "compiler/stage/ragged.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/layout/layouts.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/hazard.h"
#include "compiler/stage/scan.h"

#include <math.h>

enum {
  FEWEST_ELEMENTS = 1 << 16, // with fewer, even one block is soon through them all
  LONGEST_PADDED_ROW = 128,  // from here on, the other layouts fill whole vectors
  USUAL_LENGTH = 16,         // where the sizes are left to run time
  TERMS_FOR_A_TEAM = 16,
  SHORTEST_PART = 64,
  MOST_KEPT = 1 << 16,           // terms of one row that a warp keeps
  LONGEST_SCAN_OF_A_WARP = 1024, // on average; a longer row gets a block
  MOST_POINTS = 64,
  BYTES_IN_FLIGHT = 64,
  WIDEST_INNER_TEAM = 16,
  MERGING_TEAM = 4, // a narrow one leaves more teams for a row with many parts
};

// The rows are packed end to end, so one row may hold most of the terms.
static bool may_be_skewed(const Survey *survey) {
  Compilation *c = survey->c;
  const Expr *terms = room_for_terms(c->ir, survey->stage, survey->column).terms;
  if (!terms) return false;
  return (double)terms->range.high * typical_points(c->ir, rows_free_of_columns(survey)) >=
         FEWEST_ELEMENTS;
}

// The rows are padded to one short length, and each says how much of that it uses.
static bool has_many_short_rows(const Survey *survey) {
  Compilation *c = survey->c;
  double length = expected_trips(c->ir, survey->column);
  return length <= LONGEST_PADDED_ROW / 2.0 &&
         typical_points(c->ir, survey->stage->rows) * length >= 8 * threads_to_fill(c);
}

static double mean_length(const Survey *survey) {
  Ir *ir = survey->c->ir;
  int64_t rows = fixed_points(ir, bounding_rows(ir->arena, survey->stage));
  if (!rows) return USUAL_LENGTH;
  const Expr *terms = room_for_terms(ir, survey->stage, survey->column).terms;
  bool is_known = terms && is_constant(terms);
  return fmax(
      is_known ? (double)terms->range.high / (double)rows : expected_trips(ir, survey->column), 1);
}

bool deals_by_length(const Survey *survey) {
  Compilation *c = survey->c;
  const Stage *stage = survey->stage;
  if (stage->long_rows || stage->live_rows) return true;
  const Expr *extent = index_extent(c->ir, survey->column);
  if (!extent->needs || stage->groups || !mean_ragged_length(c->ir, extent) ||
      stage_columns(c->arena, stage).count > 1 || stage_has_scans(c->ir, stage) ||
      stage_hazard(c->ir, stage) != HAZARD_NONE || paired_rows(survey).count)
    return false;
  if (has_ragged_scans(c->ir, stage))
    return mean_length(survey) < LONGEST_SCAN_OF_A_WARP || rows_free_of_columns(survey).count;
  return may_be_skewed(survey) || has_many_short_rows(survey);
}

// Neighbouring lanes take the features if those lie side by side. Otherwise each has its own warps.
static Axis feature_axis(const Survey *survey, int widest_team) {
  Ir *ir = survey->c->ir;
  Axis axis = plain_axis(rows_free_of_columns(survey));
  if (!axis.indices.count) return axis;
  const Expr *last = axis.indices.items[axis.indices.count - 1];
  bool lies_across = false;
  FOR_EACH (access, survey->accesses)
    lies_across |= access->offset->uses & survey->column->uses && lies_along(ir, access, last);
  if (!lies_across) return axis;
  ExprList run = inner_run(ir, survey->accesses, axis.indices);
  int64_t points = fixed_points(ir, axis.indices), length = fixed_points(ir, run);
  int most = affordable_points(ir->arena, survey->stage, 2 * TINY_RUN);
  if (is_tiny(points) && points <= 4 && points <= most) {
    axis.vector = (int)points;
    return axis;
  }
  axis.vector = (int)smaller(aligned_vector(ir, survey->accesses, run), most);
  if (run.count < axis.indices.count)
    axis.vector = (int)smaller(axis.vector, length ? length & -length : 1);
  axis.threads = power_of_two_for(typical_points(ir, axis.indices) / axis.vector, widest_team);
  return axis;
}

// Such a stage's first column counts a row's parts from 0. A part's own range starts in the data.
static bool merges_parts(const Survey *survey) {
  const Stage *stage = survey->stage;
  ExprList columns = stage_columns(survey->c->arena, stage);
  return stage->live_rows && (columns.count > 1 || is_integer(index_low(columns.items[0]), 0));
}

// The lanes that should share each term's own reduction, as of a dot product; or 1. They all make
// each store, so none may be an update.
static int inner_team(const Survey *survey) {
  Ir *ir = survey->c->ir;
  const Stage *stage = survey->stage;
  if (rows_free_of_columns(survey).count || merges_parts(survey)) return 1;
  Stage linear = with_terms_for_ragged_scans(ir, stage);
  ExprList nodes = stage_nodes(ir->arena, &linear);
  double length = 0;
  FOR_EACH (store, stage->stores)
    if (store->mode == STORE_ATOMIC) return 1;
  FOR_EACH (node, nodes) {
    const Expr *read = *node;
    if (read->op != OP_READ || !read->count) continue;
    if (stage_writes_buffer(stage, read->as.tensor->buffer)) return 1;
    const Expr *last = read->args[read->count - 1];
    if (last->op == OP_INDEX && read->needs & survey->column->uses &&
        last->as.number > stage->rows.count)
      length = fmax(length, typical_extent(ir, last));
  }
  return length < WIDEST_INNER_TEAM ? 1 : power_of_two_for(length / 4, WIDEST_INNER_TEAM);
}

// How many warps the rows would make, were each to have its own.
static double warps_for_rows(const Survey *survey, Axis features) {
  Ir *ir = survey->c->ir;
  return typical_points(ir, bounding_rows(ir->arena, survey->stage)) *
         ceil(typical_points(ir, features.indices) / axis_tile(features));
}

// How many terms a thread has in flight. More leave lanes idle in short rows, and with features
// they take the registers of other warps, which only a few long rows can spare.
static double slots_for(const Survey *survey, Axis features) {
  if (survey->stage->live_rows) return merges_parts(survey) || features.threads == 1 ? 8 : 4;
  if (has_ragged_scans(survey->c->ir, survey->stage)) return 4; // each takes shuffles of its own
  double terms_of_a_team = mean_length(survey) * features.threads / WARP;
  return terms_of_a_team >= (features.threads == 1 ? 1 : SHORTEST_PART) ? 8 : 4;
}

static bool stores_tensors_along_rows(const Stage *stage) {
  FOR_EACH (store, stage->stores)
    if (store->target && store_column(stage, store)) return true;
  return false;
}

// Whether each term reads single numbers at places from data.
static bool gathers(const Survey *survey) {
  FOR_EACH (access, survey->accesses)
    if (access->read && !access->in_loop && !rows_free_of_columns(survey).count &&
        stride_along(survey->c->ir, access, survey->column) > LINE_BYTES)
      return true;
  return false;
}

// What a thread takes of a row at each step. Long rows of single numbers go in aligned vectors.
static void lay_out_column(const Survey *survey, Axis features, double more_slots, Layout *layout) {
  Compilation *c = survey->c;
  ExprList along = {(const Expr **)&survey->column, 1, 1};
  int most = affordable_points(c->arena, survey->stage, MOST_POINTS) / features.vector;
  int vector = (int)smaller(full_vector(c->ir, survey->accesses, along), most);
  bool is_long =
      survey->stage->live_rows ? !merges_parts(survey) : mean_length(survey) >= LONGEST_PADDED_ROW;
  if (is_long && axis_tile(features) * layout->team == 1 && vector > 1)
    layout->peeled = read_to_peel(survey);
  // In short rows, a first load then asks for all of a round's sectors, before gathers push them
  // out of L1. Stores would fill only parts of theirs.
  layout->slots_adjoin = !survey->stage->live_rows && layout->team == 1 &&
                         mean_length(survey) < WARP && gathers(survey) &&
                         !stores_tensors_along_rows(survey->stage) && !layout->scans_ragged_rows;
  double slots = layout->slots_adjoin ? 8 : layout->team > 1 ? 4 : slots_for(survey, features);
  if (layout->peeled) {
    double bytes = vector * bytes_read_along(c->ir, survey->accesses, survey->column);
    layout->column.vector = vector;
    slots = BYTES_IN_FLIGHT / fmax(bytes, VECTOR_BYTES);
  }
  layout->column.serial = power_of_two_for(slots * more_slots, most / layout->column.vector);
}

// The terms that a warp should have, so that finding its rows is a small part of its work.
static int terms_for_a_warp(int teams) {
  return (int)larger((int64_t)TERMS_FOR_A_TEAM * teams, SHORTEST_PART);
}

Layout ragged_layout(const Survey *survey) {
  static const struct {
    int widest_team;
    double slots, rows;
  } variants[] = {{32, 1, 1}, {16, 1, 1}, {32, 2, 1}, {32, 0.5, 1}, {32, 1, 0.25}, {32, 1, 2}};
  Compilation *c = survey->c;
  const Stage *stage = survey->stage;
  __typeof__(*variants) variant = variants[pick_variant(survey, COUNT_OF(variants))];
  Layout layout = layout_start("ragged");
  layout.is_dealt = true;
  layout.scans_ragged_rows = has_ragged_scans(c->ir, stage);
  Axis features = feature_axis(survey, merges_parts(survey) ? MERGING_TEAM : variant.widest_team);
  layout.team = inner_team(survey);
  lay_out_column(survey, features, variant.slots, &layout);
  layout.column_slowest = features.threads > 1;
  int teams = WARP / features.threads / layout.team, rows = WARP;
  double length = mean_length(survey);
  if (!stage->live_rows)
    rows = power_of_two_for(fmin(variant.rows * terms_for_a_warp(teams) / length,
                                 warps_for_rows(survey, features) * WARP / threads_to_fill(c)),
                            (int)smaller(WARP, 8 * terms_for_a_warp(teams) / SHORTEST_PART));
  // The estimate goes by a row of the mean length.
  int sharers =
      (int)larger(power_of_two_for(length / axis_tile(layout.column), teams), teams / rows);
  layout.column.threads = sharers * layout.team;
  // A block lasts as long as its busiest warp, but larger ones get through an empty list sooner.
  // Blocks of one warp leave a multiprocessor half full, so that L1 holds what is in flight.
  int warps = stage->live_rows ? 4 : layout.slots_adjoin ? 1 : 2;
  layout.rows[layout.axis_count++] =
      (Axis){bounding_rows(c->arena, stage), rows * sharers / teams, warps * teams / sharers, 1};
  add_axis(&layout, features);
  return layout;
}

int blocks_for_listed_rows(const Survey *survey, const Layout *layout) {
  // Merging takes so many registers that more blocks would only wait for their turn. Gathers take
  // uneven times, which more blocks even out.
  double share = merges_parts(survey) ? 0.5 : gathers(survey) ? 4 : 2;
  return (int)ceil(share * threads_to_fill(survey->c) / block_threads(layout));
}

bool limits_for_long_rows(const Survey *survey, RowLimits *limits) {
  if (!deals_by_length(survey) || !may_be_skewed(survey) ||
      has_ragged_scans(survey->c->ir, survey->stage))
    return false;
  Axis features = feature_axis(survey, WARP);
  int terms = terms_for_a_warp(WARP / features.threads / inner_team(survey));
  // Rows near the mean stay whole, if they are enough to fill the GPU.
  double filled = warps_for_rows(survey, features) * WARP / threads_to_fill(survey->c);
  double usual = fmin(mean_length(survey) * fmin(1.5, 2 * filled), MOST_KEPT);
  int longest = (int)fmax(2 * terms, usual);
  *limits = (RowLimits){.longest = longest,
                        .busy = 2 * longest,
                        .longest_if_busy = (int)larger(2 * longest / WARP, SHORTEST_PART),
                        .part = (int)larger(terms, longest / 4),
                        .most_parts = features.threads == 1 ? 2048 : 512};
  return index_extent(survey->c->ir, survey->column)->range.high > longest;
}

double time_of_an_undivided_row(const Survey *survey) {
  static const double SHARE_OF_THE_LONGEST = 0.01, TERMS_A_MICROSECOND = 128;
  Ir *ir = survey->c->ir;
  if (!survey->column || !survey->column->args[1]->needs || survey->stage->live_rows ||
      stage_hazard(ir, survey->stage) == HAZARD_NONE || !may_be_skewed(survey))
    return 0;
  double terms = typical_value(ir, room_for_terms(ir, survey->stage, survey->column).terms);
  return SHARE_OF_THE_LONGEST * terms / TERMS_A_MICROSECOND;
}
