#include "compiler/plan/offers.h"

#include "compiler/plan/in_place.h"
#include "compiler/plan/slices.h"
#include "compiler/schedule/attention/schedule.h"
#include "compiler/schedule/layout/schedule.h"
#include "compiler/schedule/product/schedule.h"
#include "compiler/schedule/product/segment_schedule.h"
#include "compiler/schedule/rank/schedule.h"
#include "compiler/schedule/window/recognise.h"
#include "compiler/schedule/window/schedule.h"
#include "compiler/transform/borders.h"
#include "compiler/transform/branches.h"
#include "compiler/transform/contract.h"
#include "compiler/transform/cut.h"
#include "compiler/transform/keys.h"
#include "compiler/transform/operands.h"
#include "compiler/transform/phases.h"
#include "compiler/transform/roll.h"
#include "compiler/transform/spread.h"
#include "compiler/transform/turn.h"

typedef void OfferSource(const Planner *planner, const Stage *statement, StageList placed,
                         Offers *offers);

static void order_terms(const Planner *planner, const Stage *statement, StageList placed,
                        Offers *offers) {
  (void)placed;
  if (stage_has_rank(statement)) offer_ranks(planner->c, statement, offers);
}

static void reuse_what_is_stored(const Planner *planner, const Stage *statement, StageList placed,
                                 Offers *offers) {
  (void)placed;
  Stage reusing;
  if (reuse_stored(planner->c, statement, &reusing))
    offer_stage(planner->c->arena, offers, (TensorList){0}, reusing);
}

static void contract_cheaply(const Planner *planner, const Stage *statement, StageList placed,
                             Offers *offers) {
  (void)placed;
  Stage reordered;
  if (planner->fuses && reorder_contractions(planner->c->ir, statement, &reordered))
    offer_stage(planner->c->arena, offers, (TensorList){0}, reordered);
}

static void pick_terms(const Planner *planner, const Stage *statement, StageList placed,
                       Offers *offers) {
  (void)placed;
  Stage picking;
  if (pick_by_keys(planner->c->ir, statement, &picking))
    offer_stage(planner->c->arena, offers, (TensorList){0}, picking);
}

static void undo_rolls(const Planner *planner, const Stage *statement, StageList placed,
                       Offers *offers) {
  (void)placed;
  Stage rolled;
  if (!roll_the_store(planner->c->ir, statement, &rolled)) return;
  offer_stage(planner->c->arena, offers, (TensorList){0}, rolled);
  // Nested reductions find no schedule while they are rolled, and trying takes all the effort.
  offers->is_settled = statement->stores.items[0].value->nesting > 2;
}

static void scan_variances(const Planner *planner, const Stage *statement, StageList placed,
                           Offers *offers) {
  (void)placed;
  Stage scanned;
  if (scan_spreads(planner->c->ir, statement, &scanned))
    offer_stage(planner->c->arena, offers, (TensorList){0}, scanned);
}

static void zero_operands(const Planner *planner, const Stage *statement, StageList placed,
                          Offers *offers) {
  (void)placed;
  Stage guarded;
  if (move_guards_to_operands(planner->c->ir, statement, &guarded))
    offer_stage(planner->c->arena, offers, (TensorList){0}, guarded);
}

static void offer_stages(Arena *arena, Offers *offers, StageList stages) {
  if (stages.count) PUSH(arena, offers->list, (Offer){.stages = stages});
}

static void part_branches(const Planner *planner, const Stage *statement, StageList placed,
                          Offers *offers) {
  (void)placed;
  Compilation *c = planner->c;
  offer_stages(c->arena, offers, split_at_branch(c->ir, statement));
  Offer padded = {0};
  padded.stages = pad_borders(c, statement, &padded.first);
  if (padded.stages.count)
    PUSH(c->arena, offers->list, padded);
  else
    offer_stages(c->arena, offers, split_into_phases(c, statement));
}

static void group_by_keys(const Planner *planner, const Stage *statement, StageList placed,
                          Offers *offers) {
  (void)placed;
  offer_stages(planner->c->arena, offers, scatter_by_keys(planner->c, statement, &offers->refusal));
}

static void turn_planes(const Planner *planner, const Stage *statement, StageList placed,
                        Offers *offers) {
  (void)placed;
  Offer offer = {0};
  offer.stages = turn_planes_last(planner->c, statement, &offer.first);
  if (offer.stages.count) PUSH(planner->c->arena, offers->list, offer);
}

static void store_invariants(const Planner *planner, const Stage *statement, StageList placed,
                             Offers *offers) {
  (void)placed;
  Stage rest = *statement;
  TensorList made = {0};
  cut_repeated_work(planner->c, &rest, &made);
  if (made.count) offer_stage(planner->c->arena, offers, made, rest);
}

static void fuse_attention(const Planner *planner, const Stage *statement, StageList placed,
                           Offers *offers) {
  if (planner->fuses) attention_schedule.offer(planner->c, statement, placed, offers);
}

static void tile_products(const Planner *planner, const Stage *statement, StageList placed,
                          Offers *offers) {
  product_schedule.offer(planner->c, statement, placed, offers);
}

static void reduce_in_epilogues(const Planner *planner, const Stage *statement, StageList placed,
                                Offers *offers) {
  if (planner->fuses) segment_schedule.offer(planner->c, statement, placed, offers);
}

// Trying a product for each phase can take all of the planner's effort, so this comes before that.
static void slide_over_phases(const Planner *planner, const Stage *statement, StageList placed,
                              Offers *offers) {
  if (has_phases(planner->c->arena, statement))
    window_schedule.offer(planner->c, statement, placed, offers);
}

static void slide_windows(const Planner *planner, const Stage *statement, StageList placed,
                          Offers *offers) {
  if (!has_phases(planner->c->arena, statement))
    window_schedule.offer(planner->c, statement, placed, offers);
}

static void lay_out(const Planner *planner, const Stage *statement, StageList placed,
                    Offers *offers) {
  if (!offers->spares_layouts) layout_schedule.offer(planner->c, statement, placed, offers);
}

static void work_in_slices(const Planner *planner, const Stage *statement, StageList placed,
                           Offers *offers) {
  (void)placed;
  if (offers->vast) offer_slices(planner, statement, offers->vast, offers);
}

// With no scratch that is past the limit, however slow that is.
static void lay_out_within_limit(const Planner *planner, const Stage *statement, StageList placed,
                                 Offers *offers) {
  (void)placed;
  if (offers->vast) offer_layout_within_limit(planner->c, statement, offers);
}

static OfferSource *const sources[OFFER_SOURCES] = {
    order_terms,     reuse_what_is_stored, pick_terms,        undo_rolls,     contract_cheaply,
    scan_variances,  fuse_attention,       slide_over_phases, part_branches,  reduce_in_epilogues,
    tile_products,   zero_operands,        slide_windows,     group_by_keys,  lay_out,
    offer_gathering, turn_planes,          store_invariants,  work_in_slices, lay_out_within_limit,
};

void make_offers(const Planner *planner, int source, const Stage *statement, StageList placed,
                 Offers *offers) {
  bool knows_ranks = sources[source] == order_terms || sources[source] == work_in_slices;
  if (knows_ranks || !stage_has_rank(statement))
    sources[source](planner, statement, placed, offers);
}
