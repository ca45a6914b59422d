#include "compiler/transform/poison.h"

#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"

#include <math.h>

const Expr *nan_where(Ir *ir, const Expr *condition, const Expr *value) {
  if (!type_is_float(value->type)) return value;
  return simple(ir, OP_SELECT, condition, ir_real(ir, value->type, NAN), value);
}

static const Expr *poison_read(Rewrite *self, const Expr *expr, const Expr *const *args) {
  Ir *ir = self->ir;
  if (expr->op != OP_READ || !type_is_float(expr->type) ||
      !is_led_by_data(ir->arena, args, expr->count))
    return NULL;
  return simple(ir, OP_SELECT, tensor_holds(ir, expr->as.tensor, args), simple_like(ir, expr, args),
                ir_real(ir, expr->type, NAN));
}

static bool gathers_floats(Arena *arena, const Stage *stage) {
  ExprList reads = stage_reads(arena, stage);
  FOR_EACH (read, reads)
    if (type_is_float((*read)->type) && is_led_by_data(arena, (*read)->args, (*read)->count))
      return true;
  return false;
}

// Where the gather itself gives zeros, or is in another stage, each result still knows its fault.
static Stage poison_results(Ir *ir, const Stage *stage) {
  Stage poisoned = *stage;
  FOR_EACH (check, stage->stores) {
    if (check->mode != STORE_FAULT || !is_led_by_data(ir->arena, &check->value, 1)) continue;
    const Expr *fails =
        simple(ir, OP_NOT_EQUAL, check->value, ir_constant(ir, TYPE_U32, (Value){0}));
    poisoned.stores.items = COPY_ARRAY(ir->arena, poisoned.stores.items, stage->stores.count);
    poisoned.stores.capacity = stage->stores.count;
    FOR_EACH (store, poisoned.stores)
      if (store->mode == STORE_SET && !store->may_collide &&
          are_same_lists(store->indices, check->indices))
        store->value = nan_where(ir, fails, store->value);
  }
  return poisoned;
}

static Stage poison_stage(Ir *ir, const Stage *stage) {
  if (stage->form) return *stage; // its schedule has taken it apart, and seen to this
  if (stage->schedule || !gathers_floats(ir->arena, stage)) return poison_results(ir, stage);
  Rewrite *poisoning = rewrite_create(ir);
  poisoning->after = poison_read;
  return stage_rewrite(poisoning, stage);
}

StageList poison_bad_gathers(Compilation *c, StageList stages) {
  if (!c->faults.count) return stages;
  StageList poisoned = {0};
  FOR_EACH (stage, stages) PUSH(c->arena, poisoned, poison_stage(c->ir, stage));
  return poisoned;
}
