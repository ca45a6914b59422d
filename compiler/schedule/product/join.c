#include "compiler/schedule/product/join.h"

#include "compiler/schedule/product/addend.h"
#include "compiler/schedule/product/concatenate.h"
#include "compiler/schedule/product/pack.h"
#include "compiler/schedule/product/schedule.h"
#include "compiler/schedule/product/wgmma.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/merge.h"

// Later passes rewrite a stage that gathers, or reads what is overwritten, and could undo its form.
static bool stays_as_it_is(Compilation *c, const Stage *stage) {
  ExprList reads = stage_reads(c->arena, stage);
  FOR_EACH (read, reads) {
    bool is_operand = (*read)->uses & ~stage_row_levels(stage);
    if (is_led_by_data(c->arena, (*read)->args, (*read)->count) ||
        (is_operand && stage_writes_buffer(stage, (*read)->as.tensor->buffer)))
      return false;
  }
  return !stage_reads_overwritten(c->arena, stage);
}

static bool find_joined(Compilation *c, const Stage *stage, Product *joined) {
  Product p;
  const char *note = NULL;
  return find_product(c, stage, &p, &note) && find_addend(&p, joined);
}

void offer_with_addend(const Product *p, Offers *offers) {
  Product joined;
  if (!suits_wgmma(p) || !find_addend(p, &joined) || !stays_as_it_is(p->c, p->stage)) return;
  Stage stage = *p->stage;
  TensorList made = {0};
  for (int i = 0; i < 2; i++) {
    Product one = i ? *joined.addend : joined;
    one.stage = &stage;
    Stage packed;
    if (!pack_operands(&one, &packed, &made)) continue;
    stage = packed;
    if (!find_joined(p->c, &stage, &joined)) return;
  }
  if (!wgmma_shapes(&joined, 1).count) return;
  stage.schedule = &product_schedule;
  offer_stage(p->ir->arena, offers, made, stage);
}

static bool reads_pending_scratch(Compilation *c, const Stage *stage) {
  ExprList reads = stage_reads(c->arena, stage);
  FOR_EACH (read, reads)
    if (stored_is_pending(c->stored, (*read)->as.tensor)) return true;
  return false;
}

// `host` may be null.
static bool offer_end_to_end(const Product *p, const Stage *host, Offers *offers) {
  Compilation *c = p->c;
  StageList stages = {0};
  if (host) PUSH(c->arena, stages, *host);
  PUSH(c->arena, stages, *p->stage);
  Stage stage;
  Product whole;
  const char *note = NULL;
  if (!concatenate_products(c, stages, &stage) || !stays_as_it_is(c, &stage) ||
      !find_product(c, &stage, &whole, &note) || !wgmma_shapes(&whole, 1).count)
    return false;
  stage.schedule = &product_schedule;
  offer_stage(c->arena, offers, (TensorList){0}, stage);
  offers->list.items[offers->list.count - 1].host = host;
  return true;
}

// A wide product gains little by one launch fewer, and would lose the patches for its stores.
void offer_concatenated(const Product *p, StageList placed, Offers *offers) {
  if (!suits_wgmma(p) || shortest_side(p) > BOX_WIDTH || reads_pending_scratch(p->c, p->stage))
    return;
  for (int at = placed.count - 1; at >= 0; at--) {
    const Stage *earlier = &placed.items[at];
    if (depends_on(p->ir->arena, p->stage, earlier)) break;
    if (earlier->schedule == &product_schedule && offer_end_to_end(p, earlier, offers)) return;
  }
  if (p->terms.count > 1) offer_end_to_end(p, NULL, offers);
}
