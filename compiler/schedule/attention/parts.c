#include "compiler/schedule/attention/parts.h"

#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/online.h"
#include "runtime/base/text.h"

static const Expr *partial(Compilation *c, Attention *attention, Held which) {
  Ir *ir = c->ir;
  ExprList indices = {0};
  FOR_EACH (row, attention->rows) PUSH(c->arena, indices, *row);
  PUSH(c->arena, indices, attention->part);
  if (which == HELD_PRODUCT) PUSH(c->arena, indices, attention->column);
  if (!attention->partials[which]) {
    const Expr *value = held(ir, which);
    Tensor *tensor =
        scratch_for(c, arena_printf(c->arena, "partial_%s", value->as.function), indices, value);
    PUSH(c->arena, attention->results, defining_stage(c, tensor).stores.items[0]);
    tensor->value = NULL; // no other stage can work it out
    attention->partials[which] = tensor;
  }
  return ir_read(ir, attention->partials[which], indices.items);
}

Stage combine_parts(Compilation *c, Attention *attention, const Store *result) {
  Ir *ir = c->ir;
  Rewrite *combining = rewrite_create(ir);
  const Expr *own = attention->score ? partial(c, attention, HELD_TOP) : NULL;
  const Expr *top = own ? simple(ir, OP_MAXIMUM, attention->part, own) : NULL;
  if (top) rewrite_as(combining, held(ir, HELD_TOP), ir_name(top, "top"));
  for (Held which = HELD_TOTAL; which <= HELD_PRODUCT; which++) {
    if (!contains(c->arena, result->value, held(ir, which))) continue;
    const Expr *term = partial(c, attention, which);
    if (top) term = rescaled(ir, term, (Rate){attention->rate, NULL}, own, top);
    const Expr *sum = simple(ir, OP_SUM, attention->part, term);
    rewrite_as(combining, held(ir, which), ir_name(sum, held(ir, which)->as.function));
  }
  Stage stage = {.rows = result->indices};
  PUSH(c->arena, stage.stores, store_rewrite(combining, result));
  return stage;
}
