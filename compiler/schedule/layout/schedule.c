#include "compiler/schedule/layout/schedule.h"

#include "compiler/codegen/function.h"
#include "compiler/ir/range.h"
#include "compiler/schedule/layout/estimate.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/cut.h"
#include "compiler/transform/range_checks.h"
#include "compiler/transform/reshape.h"
#include "compiler/transform/rows.h"
#include "compiler/transform/search.h"
#include "compiler/transform/short_axes.h"
#include "compiler/transform/turn.h"
#include "compiler/transform/widen.h"
#include "runtime/base/text.h"

#include <math.h>

Survey survey_stage(Compilation *c, const Stage *stage) {
  int *count = NEW(c->arena, int);
  *count = 1;
  return (Survey){c, stage, find_accesses(c->ir, stage), longest_column(c->ir, stage), 0, count};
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

bool goes_down_columns(const Survey *survey) {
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

static Layout choose_layout(const Survey *survey) {
  Layout layout = !survey->column             ? map_layout(survey)
                  : deals_by_length(survey)   ? ragged_layout(survey)
                  : must_hold_rows(survey)    ? row_layout(survey)
                  : paired_rows(survey).count ? pairwise_layout(survey)
                  : goes_down_columns(survey) ? column_layout(survey)
                                              : row_layout(survey);
  relieve_atomics(survey, &layout);
  if (survey->stage->live_rows && !layout.blocks)
    layout.blocks = blocks_for_listed_rows(survey, &layout);
  return layout;
}

static const char *describe_dealing(Arena *arena, const Layout *layout) {
  Text text = {.arena = arena};
  int rows = axis_tile(layout->rows[0]) * WARP / block_threads(layout);
  text_add(&text, "ragged");
  if (layout->blocks && !layout->tallies)
    text_add(&text, ", from a list");
  else
    text_printf(&text, ", %d row%s to a warp", rows, rows > 1 ? "s" : "");
  if (layout->peeled) text_printf(&text, ", in vectors of %d", layout->column.vector);
  if (layout->axis_count > 1 && axis_tile(layout->rows[1]) > 1)
    text_printf(&text, ", %d features at a time", axis_tile(layout->rows[1]));
  if (layout->scans_ragged_rows) text_add(&text, ", scanned");
  if (layout->tallies) text_printf(&text, ", private copies: %d", layout->tallies);
  return text_string(&text);
}

static const char *describe_layout(Arena *arena, const Layout *layout) {
  if (layout->is_dealt) return describe_dealing(arena, layout);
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
  if (layout->scans_ragged_rows) text_add(&text, ", scanned");
  if (layout->resident) text_add(&text, ", held in registers");
  if (layout->peeled) text_add(&text, ", heads peeled");
  if (layout->exchanged || layout->staged) text_add(&text, ", through shared memory");
  if (layout->hashes_tallies)
    text_add(&text, ", the commonest elements in shared memory");
  else if (layout->tallies)
    text_printf(&text, ", private copies: %d", layout->tallies);
  if (layout->tally_slices > 1) text_printf(&text, ", each in %d slices", layout->tally_slices);
  return text_string(&text);
}

static void add_axis_shape(Text *text, const char *lead, Axis axis) {
  text_printf(text, "%s%d x %d x %d", lead, axis.serial, axis.threads, axis.vector);
}

static const char *detail_layout(Arena *arena, const Layout *layout) {
  Text text = {.arena = arena};
  add_axis_shape(&text, "; slots x threads x vector of ", layout->column);
  for (int i = 0; i < layout->axis_count; i++)
    add_axis_shape(&text, i ? " by " : " along a row and ", layout->rows[i]);
  if (layout->turned_blocks) text_add(&text, ", blocks turned");
  if (layout->lookahead) text_printf(&text, ", prefetching %d blocks ahead", layout->lookahead);
  if (layout->totals_ahead) text_printf(&text, ", totalling %d tiles ahead", layout->totals_ahead);
  return text_string(&text);
}

// Gives the number of tensors that it cuts out.
static int offer_shaped(Compilation *c, const Stage *statement, Stage shaped, CutRule rule,
                        int unwanted_count, Offers *offers) {
  Offer offer = {.statement = statement};
  cut_reductions(c, &shaped, rule, &offer.first);
  PUSH(c->arena, offer.stages, shaped);
  if (offer.first.count != unwanted_count) PUSH(c->arena, offers->list, offer);
  return offer.first.count;
}

static const Stage *respelled(Compilation *c, const Stage *given) {
  Stage *statement = NEW(c->arena, Stage);
  *statement = separate_groups(c->ir, given);
  *statement = check_ranges_at_their_ends(c->ir, statement);
  return statement;
}

static void offer_layouts(Compilation *c, const Stage *given, StageList placed, Offers *offers) {
  (void)placed;
  Stage *paired = NEW(c->arena, Stage);
  if (pair_halves(c->ir, given, paired))
    offer_shaped(c, paired, *paired, (CutRule){false, false}, -1, offers);
  Stage *written = NEW(c->arena, Stage);
  bool is_short = write_out_short_axes(c->ir, given, written);
  // Planes can share the corners that they gather only once those are written out.
  if (is_short && row_of_planes(c->ir, given, &(double){0})) {
    offer_shaped(c, written, *written, (CutRule){false, false}, -1, offers);
    return;
  }
  const Stage *statement = respelled(c, given);
  Stage shaped = choose_rows(c->ir, statement);
  shaped = widen_ragged_reductions(c->ir, &shaped);
  int cut = offer_shaped(c, statement, shaped, (CutRule){false, false}, -1, offers);
  if (cut) offer_shaped(c, statement, shaped, (CutRule){true, false}, cut, offers);
  if (is_short) offer_shaped(c, written, *written, (CutRule){false, false}, -1, offers);
  Stage *lags = NEW(c->arena, Stage);
  if (!is_short && write_out_lags(c->ir, given, lags))
    offer_shaped(c, lags, choose_rows(c->ir, lags), (CutRule){false, false}, -1, offers);
  Stage *corners = NEW(c->arena, Stage);
  if (!write_out_corners(c->ir, given, corners)) return;
  // Their bounds check rides in the same loop.
  Stage joined = join_nested_reductions(c->ir, corners);
  offer_shaped(c, corners, widen_reductions(c->ir, &joined), (CutRule){false, false}, -1, offers);
}

void offer_layout_within_limit(Compilation *c, const Stage *given, Offers *offers) {
  const Stage *statement = respelled(c, given);
  offer_shaped(c, statement, choose_rows(c->ir, statement), (CutRule){false, true}, -1, offers);
}

// A layout, and the stage as it suits that.
typedef struct {
  Stage stage;
  Layout layout;
} Arrangement;

static Cost lay_out(Survey *survey, int variant, Layout *layout) {
  survey->variant = variant;
  *layout = choose_layout(survey);
  Cost cost = layout_cost(survey, layout);
  cost.microseconds += time_of_an_undivided_row(survey);
  return cost;
}

// Each layout's first variant is for a full GPU. Where it leaves most of that idle, the estimate
// picks.
static int likeliest_variant(Survey *survey, Layout *layout, Cost *cost) {
  int best = 0;
  *cost = lay_out(survey, 0, layout);
  if (2 * cost->blocks > survey->c->facts->target.multiprocessors) return best;
  for (int variant = 1;
       variant < *survey->variant_count && is_clear_gain(LAUNCH_MICROSECONDS, cost->microseconds);
       variant++) {
    Layout other;
    Cost own = lay_out(survey, variant, &other);
    if (is_clear_gain(own.microseconds, cost->microseconds))
      best = variant, *layout = other, *cost = own;
  }
  return best;
}

static Proposal propose_layout(Compilation *c, const Stage *stage, int variant) {
  Survey survey = survey_stage(c, stage);
  Arrangement *chosen = NEW(c->arena, Arrangement);
  chosen->stage = *stage;
  Layout *layout = &chosen->layout;
  Cost cost;
  int likeliest = likeliest_variant(&survey, layout, &cost);
  if (variant) cost = lay_out(&survey, variant == likeliest ? 0 : variant, layout);
  if (layout->staged && layout->column.vector >= 4 &&
      search_by_groups(c->ir, &chosen->stage, layout->column.vector))
    layout->column.vector = 1;
  return (Proposal){chosen,
                    describe_layout(c->arena, layout),
                    *survey.variant_count,
                    cost,
                    stage->long_rows ? stage->long_rows->counts : layout->tile_sums,
                    .details = detail_layout(c->arena, layout)};
}

const Layout *proposed_layout(const Proposal *proposal) {
  return &((const Arrangement *)proposal->parameters)->layout;
}

static Function lower_layout(Compilation *c, const Stage *stage, const Proposal *proposal) {
  const Arrangement *chosen = proposal->parameters;
  Layout layout = chosen->layout;
  // Blocks that wait for each other, or fetch for each other, rely on their order.
  layout.backward = stage->runs_backward && !layout.tile_sums && !layout.cluster &&
                    !layout.lookahead && !layout.blocks;
  return lower_stage(c, &chosen->stage, &layout);
}

const Schedule layout_schedule = {"layout", offer_layouts, propose_layout, lower_layout};
