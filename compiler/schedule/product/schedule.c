#include "compiler/schedule/product/schedule.h"

#include "compiler/schedule/product/addend.h"
#include "compiler/schedule/product/by_size.h"
#include "compiler/schedule/product/diagonal.h"
#include "compiler/schedule/product/f64.h"
#include "compiler/schedule/product/groups.h"
#include "compiler/schedule/product/join.h"
#include "compiler/schedule/product/mma.h"
#include "compiler/schedule/product/notes.h"
#include "compiler/schedule/product/pack.h"
#include "compiler/schedule/product/packed.h"
#include "compiler/schedule/product/ragged_stores.h"
#include "compiler/schedule/product/recognise.h"
#include "compiler/schedule/product/registers.h"
#include "compiler/schedule/product/reshape.h"
#include "compiler/schedule/product/symmetric.h"
#include "compiler/schedule/product/wgmma.h"
#include "compiler/schedule/product/windows.h"
#include "compiler/stage/domain.h"

#include <math.h>

enum { WGMMA_VARIANTS = 8, TYPICAL_TILE = 64, SHORTEST_PART = 256, FEWEST_PARTS = 4 };
enum { LARGE_TILE = 128 * 256, SHORTEST_LARGE_PART = 1024 };

// How much longer the parts of a sum may be, if that makes them equal.
static const double SLACK_FOR_MASKS = 2, SLACK_FOR_TMA = 1.1;

static bool has_fixed_depth(const Product *p) {
  return is_constant(point_count(p->ir, p->depth.items, p->depth.count));
}

static bool has_one_warp_of_results(const Product *p) {
  return typical_points(p->ir, p->sides[LEFT].indices) <= 16 &&
         typical_points(p->ir, p->sides[RIGHT].indices) <= 32;
}

// How many parts of the depth it would take to give every multiprocessor work.
static int parts_wanted(const Product *p) {
  // With the results unbounded too, the parts could outgrow the operands.
  if (!has_fixed_depth(p) &&
      !is_constant(point_count(p->ir, p->stage->rows.items, p->stage->rows.count)))
    return 1;
  Target target = p->c->facts->target;
  double tiles = typical_points(p->ir, p->batch);
  for (int side = 0; side < SIDES; side++)
    tiles *= ceil(typical_points(p->ir, p->sides[side].indices) / TYPICAL_TILE);
  bool has_clusters = suits_wgmma(p) && will_be_copied(p);
  // A skinny product is bound by memory, so it needs many blocks' loads in flight.
  int blocks_each = has_clusters ? 1 : shortest_side(p) < TYPICAL_TILE ? 10 : 4;
  if (has_one_warp_of_results(p)) blocks_each = 16;
  double parts = blocks_each * target.multiprocessors / tiles;
  // A sum whose length is left to run time may be vast.
  if (has_fixed_depth(p)) parts = fmin(parts, typical_points(p->ir, p->depth) / SHORTEST_PART);
  return parts < (has_clusters ? FEWEST_PARTS * LARGEST_CLUSTER : FEWEST_PARTS) ? 1 : (int)parts;
}

// The same with the largest tiles, which load the least for each term.
static int parts_for_large_tiles(const Product *p) {
  double results = typical_points(p->ir, p->stage->rows);
  double parts = p->c->facts->target.multiprocessors / ceil(results / LARGE_TILE);
  return (int)fmin(parts, typical_points(p->ir, p->depth) / SHORTEST_LARGE_PART);
}

static bool offer_split(const Product *p, DepthSplit split, Offers *offers) {
  Stage combining;
  TensorList made = {0};
  if (!split_depth(p, split, &combining, &made)) return false;
  offer_stage(p->ir->arena, offers, made, combining);
  return true;
}

// TMA cuts a last part short for nothing, so equal parts are worth less to it.
static void offer_split_for_large_tiles(const Product *p, int offered_parts, Offers *offers) {
  int parts = parts_for_large_tiles(p);
  if (parts < 2) return;
  DepthSplit even = choose_split(p, parts, SLACK_FOR_MASKS),
             full = choose_split(p, parts, SLACK_FOR_TMA);
  if (parts != offered_parts) offer_split(p, even, offers);
  if (suits_wgmma(p) && (full.index != even.index || full.length != even.length))
    offer_split(p, full, offers);
}

// `stage` is a form of the product's own, for which `made` must be filled first.
static void offer_tiles(Compilation *c, Stage stage, TensorList made, Offers *offers) {
  Product p;
  Stage changed;
  const char *note = NULL;
  bool found;
  while ((found = find_product(c, &stage, &p, &note)) && cut_other_reductions(&p, &changed, &made))
    stage = changed;
  if (!found || p.others.count || !(suits_tensor_cores(&p) || fits_registers(&p))) return;
  FOR_EACH (term, p.terms)
    if ((*term)->nesting) return;
  if (!suits_tensor_cores(&p)) stage.note = note_on_operands(&p);
  stage.schedule = &product_schedule;
  offer_stage(c->arena, offers, made, stage);
}

static void offer_whole(const Product *p, Offers *offers) {
  Stage packed;
  TensorList made = {0};
  if (suits_tensor_cores(p) && pack_operands(p, &packed, &made))
    offer_tiles(p->c, packed, made, offers);
  else
    offer_tiles(p->c, *p->stage, made, offers);
}

static void offer_folded(const Product *p, Offers *offers) {
  for (int side = 0; side < SIDES && suits_wgmma(p); side++) {
    Stage packed;
    TensorList made = {0};
    if (pack_folded_windows(p, side, &packed, &made)) offer_tiles(p->c, packed, made, offers);
  }
}

static void offer_stored(const Product *p, Offers *offers) {
  Stage rest;
  TensorList made = {0};
  if (p->others.count && cut_product(p, &rest, &made))
    offer_stage(p->ir->arena, offers, made, rest);
}

static void offer_ranged(Compilation *c, const Stage *statement, Offers *offers) {
  Product p;
  Stage stage, changed;
  TensorList made = {0};
  if (!statement->stores.items[0].value->nesting || !find_ranged_product(c, statement, &p) ||
      !fills_tiles(&p) || reduces_a_reduction(&p))
    return;
  if (!suits_wgmma(&p) || !pack_operands(&p, &stage, &made)) stage = *statement;
  bool found;
  while ((found = find_ranged_product(c, &stage, &p)) && cut_other_reductions(&p, &changed, &made))
    stage = changed;
  if (!found || p.others.count || p.terms.items[0]->nesting) return;
  if (!wgmma_shapes(&p, 1).count) {
    if (!fits_registers(&p)) return;
    stage.note = note_on_no_product(c, &stage, p.reductions);
  }
  stage.schedule = &product_schedule;
  offer_stage(c->arena, offers, made, stage);
}

static void offer_products(Compilation *c, const Stage *statement, StageList placed,
                           Offers *offers) {
  Product p;
  const char *note = NULL;
  Stage narrowed;
  if (sum_as_bytes(c, statement, &narrowed)) statement = COPY_ARRAY(c->arena, &narrowed, 1);
  offer_ranged(c, statement, offers);
  offer_packed(c, statement, offers);
  if (offers->is_settled) return;
  bool is_product = recognise_product(c, statement, &p, &note);
  // A guard on the term may have been taken for an operand.
  if (!is_product || p.terms.items[0]->op == OP_SELECT) offer_grouped(c, statement, offers);
  if (!is_product) {
    offer_over_rectangle(c, statement, offers);
    if (!offers->refusal && !offers->list.count) offers->refusal = note;
    return;
  }
  if (has_fixed_depth(&p)) {
    offer_concatenated(&p, placed, offers);
    offer_with_addend(&p, offers);
  }
  int parts = parts_wanted(&p);
  if (parts > 1 && !reduces_a_reduction(&p) &&
      offer_split(&p, choose_split(&p, parts, SLACK_FOR_MASKS), offers) && !has_fixed_depth(&p)) {
    offers->is_settled = true;
    return;
  }
  offer_whole(&p, offers);
  offer_folded(&p, offers);
  offer_stored(&p, offers);
  offer_mirrored(&p, offers);
  if (has_fixed_depth(&p)) offer_split_for_large_tiles(&p, parts, offers);
}

typedef struct {
  Product product;
  const WgmmaShape *on_wgmma; // one of these four is not null
  const MmaShape *on_mma, *in_f64;
  const RegisterShape *in_registers;
} ProductChoice;

static ProposalList propose_by_size(Compilation *c, const Proposal *likeliest) {
  const ProductChoice *given = likeliest->parameters;
  ProposalList proposals = {0};
  if (!given->on_wgmma) return proposals;
  SizedShapes shapes = shapes_by_size(&given->product, given->on_wgmma);
  FOR_EACH (sized, shapes) {
    ProductChoice *chosen = COPY_ARRAY(c->arena, given, 1);
    Proposal proposal = {chosen,
                         .variant_count = sized->takes_the_largest ? likeliest->variant_count : 1,
                         .runs = sized->runs, .own_values = sized->words};
    propose_wgmma(&chosen->product, chosen->on_wgmma = sized->shape, &proposal);
    if (!sized->takes_the_largest) proposal.cost = (Cost){.tensor_cores = true};
    PUSH(c->arena, proposals, proposal);
  }
  return proposals;
}

static Proposal propose_ranged(ProductChoice *chosen, int variant) {
  Product *p = &chosen->product;
  WgmmaShapes shapes = wgmma_shapes(p, WGMMA_VARIANTS);
  Proposal proposal = {chosen, .variant_count = shapes.count ? shapes.count : REGISTER_VARIANTS};
  variant %= proposal.variant_count;
  if (shapes.count) {
    propose_wgmma(p, chosen->on_wgmma = &shapes.items[variant], &proposal);
  } else {
    p->format = TYPE_COUNT;
    chosen->in_registers = propose_registers(p, variant, &proposal);
  }
  return proposal;
}

static Proposal propose_product(Compilation *c, const Stage *given, int variant) {
  ProductChoice *chosen = NEW(c->arena, ProductChoice);
  Product *p = &chosen->product;
  const char *note = NULL;
  const Stage *stage = COPY_ARRAY(c->arena, given, 1);
  if (find_ranged_product(c, stage, p) && !p->others.count) return propose_ranged(chosen, variant);
  if (!find_product(c, stage, p, &note) || (p->others.count && !find_addend(p, p)))
    arena_abandon(c->arena, fail(TK_ERROR_INTERNAL, "a contraction was lost after its offer"));
  Proposal proposal = {chosen, .variant_count = REGISTER_VARIANTS};
  if (suits_f64_mma(p)) {
    proposal.variant_count = F64_VARIANTS;
    chosen->in_f64 = propose_f64_mma(p, variant % F64_VARIANTS, &proposal);
    return proposal;
  }
  if (!suits_tensor_cores(p)) {
    chosen->in_registers = propose_registers(p, variant % REGISTER_VARIANTS, &proposal);
    return proposal;
  }
  WgmmaShapes shapes = wgmma_shapes(p, WGMMA_VARIANTS), diagonal = {0};
  Product joined;
  if (shapes.count && join_groups(p, &joined)) diagonal = wgmma_shapes(&joined, WGMMA_VARIANTS);
  bool joins = diagonal.count && diagonal.items->cycles < shapes.items->cycles;
  if (joins) shapes = diagonal;
  if (p->addend && !shapes.count)
    arena_abandon(c->arena,
                  fail(TK_ERROR_INTERNAL, "two sums lost their shared loop after its offer"));
  proposal.variant_count = shapes.count + (shapes.count ? !p->addend : MMA_VARIANTS);
  variant %= proposal.variant_count;
  if (joins && variant < shapes.count) *p = joined;
  proposal.by_size = propose_by_size;
  if (variant < shapes.count)
    propose_wgmma(p, chosen->on_wgmma = &shapes.items[variant], &proposal);
  else
    chosen->on_mma = propose_mma(p, variant - shapes.count, &proposal);
  return proposal;
}

static Function lower_product(Compilation *c, const Stage *stage, const Proposal *proposal) {
  (void)c, (void)stage;
  const ProductChoice *chosen = proposal->parameters;
  const Product *p = &chosen->product;
  return chosen->on_wgmma ? lower_wgmma(p, chosen->on_wgmma, proposal->zeroed)
         : chosen->on_mma ? lower_mma(p, chosen->on_mma)
         : chosen->in_f64 ? lower_f64_mma(p, chosen->in_f64)
                          : lower_registers(p, chosen->in_registers);
}

const Schedule product_schedule = {"product", offer_products, propose_product, lower_product};
