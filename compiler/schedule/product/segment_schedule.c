// A reduction of a product's results is one segment if it is short. A long one is split into parts
// that are segments, and a second launch merges those in order.
#include "compiler/schedule/product/segment_schedule.h"

#include "compiler/ir/simplify.h"
#include "compiler/schedule/product/mma.h"
#include "compiler/schedule/product/reduced.h"
#include "compiler/schedule/product/schedule.h"
#include "compiler/schedule/product/segments.h"
#include "compiler/schedule/product/wgmma.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/cut.h"
#include "compiler/transform/divide.h"
#include "compiler/transform/rows.h"
#include "compiler/transform/split.h"
#include "runtime/base/text.h"

enum { WGMMA_VARIANTS = 8 };

// Longer parts leave less to merge, but must lie within one warp's share of a tile.
enum { PART_ON_WGMMA = 128, PART_ON_MMA = 64 };

static const Expr *column_of(Arena *arena, const Stage *stage) {
  const Expr *first = first_to_reduce_a_product(arena, row_reductions(arena, stage));
  return first ? reduction_index(first) : NULL;
}

static bool find_whole(Compilation *c, const Stage *stage, Product *p) {
  const Expr *column = column_of(c->arena, stage);
  const Segments *s = column ? find_segments(c, COPY_ARRAY(c->arena, stage, 1), column) : NULL;
  return s && find_segmented_product(c, s, p);
}

static bool keeps_rows_and_stores(const Offer *offer, const Stage *flat) {
  const Stage *stage = offer->stages.items;
  return offer->stages.count == 1 && stage->schedule == &product_schedule &&
         are_same_lists(stage->rows, flat->rows) && stage->stores.count == flat->stores.count;
}

// Offers `stage` in segments, with each way that the product's own schedule would prepare the
// operands, and then the statements `after`. False if there is none.
static bool offer_segments(Compilation *c, const Stage *stage, StageList after, Offers *offers) {
  const Expr *column = column_of(c->arena, stage);
  const Segments *s = column ? find_segments(c, stage, column) : NULL;
  Offers plain = {0};
  if (s) product_schedule.offer(c, &s->flat, (StageList){0}, &plain);
  int before = offers->list.count;
  FOR_EACH (it, plain.list) {
    if (!keeps_rows_and_stores(it, &s->flat)) continue;
    Stage prepared = with_inner_reductions(c->ir, s, it->stages.items);
    Product p;
    if (!find_whole(c, &prepared, &p) || !(fits_mma(&p) || wgmma_shapes(&p, 1).count)) continue;
    prepared.schedule = &segment_schedule;
    prepared.note = NULL;
    offer_stage(c->arena, offers, it->first, prepared);
    FOR_EACH (later, after)
      PUSH(c->arena, offers->list.items[offers->list.count - 1].stages, *later);
  }
  return offers->list.count > before;
}

static void offer_in_parts(Compilation *c, const Stage *stage, const Expr *column, Offers *offers) {
  int length = target_has(&c->facts->target, HAS_WGMMA) ? PART_ON_WGMMA : PART_ON_MMA;
  if (index_extent(c->ir, column)->range.high <= length || stage->rows.count >= MAX_RANK) return;
  Pieces pieces = split_stage(c, stage, (Split){column, length, .parts_first = true});
  StageList after = {0};
  PUSH(c->arena, after, pieces.done.items[1]);
  FOR_EACH (rest, pieces.rest) PUSH(c->arena, after, *rest);
  if (pieces.done.items[0].stores.count) offer_segments(c, pieces.done.items, after, offers);
}

// A reduction of pools or of log-sum-exps has its terms stored, by a statement of their own.
static void offer_stored_terms(Compilation *c, const Stage *statement, const Expr *reduction,
                               Offers *offers) {
  Ir *ir = c->ir;
  const Expr *scope[MAX_LEVELS] = {0}, *index = reduction_index(reduction);
  FOR_EACH (row, statement->rows) scope[(*row)->as.number] = *row;
  scope[index->as.number] = index;
  TensorList made = {0};
  const Expr *read = cut_out(c, reduction_body(reduction), scope, &made);
  if (!read) return;
  Rewrite *with = rewrite_create(ir);
  rewrite_as(with, reduction, ir_name(simple(ir, reduction->op, index, read), reduction->name));
  offer_stage(c->arena, offers, made, stage_rewrite(with, statement));
}

// The statement with the indices of `reduction` as its rows. If they are groups of a row, as in a
// group norm, that row is divided first.
static bool shape_for(Compilation *c, const Stage *statement, const Expr *reduction,
                      Stage *shaped) {
  Stage divided = *statement;
  ExprList nodes = walk(c->arena, reduction);
  FOR_EACH (node, nodes) {
    RowGroups groups = groups_made_by(c->ir, statement, *node);
    if (!groups.row || groups.members != reduction_index(reduction)->range.high + 1 ||
        groups.members > LONGEST_SEGMENT)
      continue;
    divided = divide_row(c->ir, statement, groups);
    reduction = first_to_reduce_a_product(c->arena, reductions_around_products(c, &divided));
    break;
  }
  if (!reduction) return false;
  bool has_all = reduction->uses == stage_row_levels(&divided);
  *shaped = has_all ? divided : with_rows(c->ir, &divided, reduction->uses);
  const Expr *column = column_of(c->arena, shaped);
  return column && (has_all || store_column(shaped, shaped->stores.items) == column);
}

static void offer_reduced(Compilation *c, const Stage *statement, StageList placed,
                          Offers *offers) {
  (void)placed;
  ExprList reductions = reductions_around_products(c, statement);
  if (!reductions.count || stage_reads_overwritten(c->arena, statement) ||
      shares_a_product(c, statement))
    return;
  const Expr *first = first_to_reduce_a_product(c->arena, reductions);
  if (!first) {
    FOR_EACH (it, reductions) {
      if (!has_terms_that_reduce_a_product(c->arena, *it)) continue;
      offer_stored_terms(c, statement, *it, offers);
      break;
    }
    return;
  }
  Stage *shaped = NEW(c->arena, Stage);
  if (!is_rectangular(c->arena, reduction_index(first)) || !shape_for(c, statement, first, shaped))
    return;
  if (!offer_segments(c, shaped, (StageList){0}, offers))
    offer_in_parts(c, shaped, column_of(c->arena, shaped), offers);
}

typedef struct {
  Product product;
  const WgmmaShape *on_wgmma; // one of these two is not null
  const MmaShape *on_mma;
} SegmentChoice;

static Proposal propose_reduced(Compilation *c, const Stage *stage, int variant) {
  SegmentChoice *chosen = NEW(c->arena, SegmentChoice);
  Product *p = &chosen->product;
  if (!find_whole(c, stage, p))
    arena_abandon(c->arena, fail(TK_ERROR_INTERNAL, "a reduced product was lost after its offer"));
  WgmmaShapes shapes = wgmma_shapes(p, WGMMA_VARIANTS);
  Proposal proposal = {chosen, .variant_count = shapes.count ? shapes.count : MMA_VARIANTS};
  variant %= proposal.variant_count;
  if (shapes.count)
    propose_wgmma(p, chosen->on_wgmma = &shapes.items[variant], &proposal);
  else
    chosen->on_mma = propose_mma(p, variant, &proposal);
  proposal.words =
      arena_printf(c->arena, "%s, reduced in segments of %d", proposal.words, p->segment);
  return proposal;
}

static Function lower_reduced(Compilation *c, const Stage *stage, const Proposal *proposal) {
  (void)c, (void)stage;
  const SegmentChoice *chosen = proposal->parameters;
  return chosen->on_wgmma ? lower_wgmma(&chosen->product, chosen->on_wgmma, proposal->zeroed)
                          : lower_mma(&chosen->product, chosen->on_mma);
}

const Schedule segment_schedule = {"product", offer_reduced, propose_reduced, lower_reduced};
