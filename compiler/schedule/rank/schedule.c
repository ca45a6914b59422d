#include "compiler/schedule/rank/schedule.h"

#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/rank/apart.h"
#include "compiler/schedule/rank/count.h"
#include "compiler/schedule/rank/groups.h"
#include "compiler/schedule/rank/network.h"
#include "compiler/schedule/rank/radix.h"
#include "compiler/schedule/rank/readers.h"
#include "compiler/schedule/rank/select.h"
#include "compiler/schedule/rank/team.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/limit.h"
#include "runtime/base/text.h"

enum {
  SHORT_ROW = 256,      // terms, which get a warp or less
  BLOCK_ROW = 4096,     // a block can sort this many on any GPU
  SELECTED_ROW = 65536, // and selects among this many about as soon as the whole GPU would
};

typedef struct {
  const Expr *(*write)(Ir *ir, const Expr *ranked); // gives null to leave it
  bool has_written;
} RankWriting;

static const Expr *write_rank(Rewrite *self, const Expr *expr, const Expr *const *args) {
  RankWriting *writing = self->context;
  if (!is_ranked(expr)) return NULL;
  const Expr *ranked = simple_like(self->ir, expr, args);
  const Expr *written = is_ranked(ranked) ? writing->write(self->ir, ranked) : ranked;
  writing->has_written |= written != NULL;
  return written;
}

// Offers the statement with its ranks written out in other operations.
static void offer_written_out(Compilation *c, const Stage *statement, RankWriting writing,
                              Offers *offers) {
  Reindexing to = reindexing_start(c->ir);
  to.rewrite->context = &writing;
  to.rewrite->after = write_rank;
  FOR_EACH (index, statement->stores.items[0].indices) reindexing_keep(&to, *index);
  Stage written = reindexing_apply(&to, statement, statement->rows.count);
  if (writing.has_written) offer_stage(c->arena, offers, (TensorList){0}, written);
}

static void offer_after(Arena *arena, Offers *offers, StageList earlier, Stage last) {
  Offer offer = {0};
  FOR_EACH (stage, earlier) PUSH(arena, offer.stages, *stage);
  PUSH(arena, offer.stages, last);
  PUSH(arena, offers->list, offer);
}

static bool is_left_to_launch(Arena *arena, const Expr *count) {
  return !is_constant(count) && is_known_at_launch(arena, count);
}

static bool add_team(Compilation *c, const Sorting *sorting, Tier tier, StageList *stages) {
  Stage team;
  if (!team_stage(c, sorting, tier, &team)) return false;
  PUSH(c->arena, *stages, team);
  return true;
}

// The longest row for one block, where only the launch will know the length; or 0 for no limit.
static int64_t longest_for_a_block(Arena *arena, const Sorting *sorting) {
  if (is_constant(sorting->length)) return 0;
  if (most_ranks(sorting) > BLOCK_ROW) return BLOCK_ROW;
  bool is_one_rank = sorting->is_direct && !sorting->column;
  return is_one_rank && is_left_to_launch(arena, sorting->length) ? SELECTED_ROW : 0;
}

// Rows whose length varies go to a launch for their tier, so that short ones waste no block, and
// long ones do not wait for one.
static void offer_skeletons(Compilation *c, const Sorting *sorting, Offers *offers) {
  Range lengths = sorting->length->range;
  Tier rest = {0, smaller(lengths.high, MOST_RANKED_TERMS), ANY_RANKS};
  StageList stages = {0};
  const int64_t ends[] = {SHORT_ROW, longest_for_a_block(c->arena, sorting)};
  for (int i = 0; i < COUNT_OF(ends); i++) {
    if (ends[i] <= larger(lengths.low, 0) || 2 * ends[i] > rest.longest) continue;
    if (!add_team(c, sorting, (Tier){rest.shortest, ends[i], ANY_RANKS}, &stages)) return;
    rest.shortest = ends[i] + 1;
  }
  bool may_be_few = is_left_to_launch(c->arena, sorting->width) &&
                    most_ranks(sorting) > FEW_RANKS && sorting->width != sorting->length;
  Tier of_all = {rest.shortest, rest.longest, may_be_few ? ONLY_MANY_RANKS : ANY_RANKS};
  Stage team, spread;
  bool may_spread = rest.longest > BLOCK_ROW && (selection_stage(c, sorting, of_all, &spread) ||
                                                 radix_stage(c, sorting, of_all, &spread));
  if (!(may_spread && (ends[1] || may_be_few)) && team_stage(c, sorting, rest, &team))
    offer_after(c->arena, offers, stages, team);
  rest.ranks = ONLY_FEW_RANKS;
  if (may_spread && (!may_be_few || add_team(c, sorting, rest, &stages)))
    offer_after(c->arena, offers, stages, spread);
}

// Whether a layout might make the results faster from stored ranks than the sort's own threads do.
static bool has_heavy_results(Ir *ir, const Sorting *sorting) {
  // A few long rows can be spread over the GPU only for one rank at a time, or for all.
  if (!sorting->is_direct &&
      (most_ranks(sorting) > MOST_RANKS_IN_A_LOOP ||
       (most_ranks(sorting) <= 2 && sorting->length->range.high > BLOCK_ROW)))
    return true;
  return sorting->columns->range.high > MOST_RANKS_IN_A_LOOP &&
         (!sorting->is_direct || writes_across_memory(ir, sorting));
}

// Says whether storing the ranks first is worth a try too.
static bool offer_sorts(Compilation *c, const Stage *statement, Sorting sorting, Offers *offers) {
  bool is_heavy = has_heavy_results(c->ir, &sorting);
  take_maximum_from_ranks(c->ir, &sorting);
  offer_storing_reductions(c, &sorting.stage, offers);
  int before = offers->list.count;
  bool only_groups = must_take_groups(c, &sorting);
  if (only_groups) offer_best_groups(c, &sorting, offers);
  if (offers->list.count == before) offer_skeletons(c, &sorting, offers);
  is_heavy |= offers->list.count == before;
  if (!only_groups) offer_best_groups(c, &sorting, offers);
  offer_storing_terms(c, &sorting, offers);
  // Ranks that lie far apart may each have a selection of their own.
  if (is_heavy && !sorting.is_direct && sorting.column &&
      read_sorting(c->ir, statement, &sorting) && !sorting.column)
    offer_skeletons(c, &sorting, offers);
  return is_heavy;
}

static bool has_offer_within_limit(const Compilation *c, const Offers *offers) {
  FOR_EACH (offer, offers->list) {
    bool fits = true;
    FOR_EACH (tensor, offer->first) fits = fits && fits_scratch(c, *tensor);
    if (fits) return true;
  }
  return false;
}

void offer_ranks(Compilation *c, const Stage *given, Offers *offers) {
  Ir *ir = c->ir;
  Stage statement = take_values_from_ranks(ir, given);
  Sorting sorting;
  bool is_sorting = find_sorting(ir, &statement, &sorting);
  // A network gives no places, and the sort that does gives the values too.
  if (!is_sorting || !sorting.wants_places)
    offer_written_out(c, &statement, (RankWriting){.write = rank_by_network}, offers);
  offer_written_out(c, &statement, (RankWriting){.write = rank_by_comparing}, offers);
  if (!is_sorting || offer_sorts(c, &statement, sorting, offers))
    offer_storing_ranks(c, &statement, offers);
  if (!has_offer_within_limit(c, offers))
    offer_written_out(c, &statement, (RankWriting){.write = rank_by_counting}, offers);
}
