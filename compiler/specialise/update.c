#include "compiler/specialise/update.h"

#include "compiler/ir/combiner.h"
#include "compiler/ir/simplify.h"
#include "compiler/specialise/narrow.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/hazard.h"

static Op reduction_of(Update update) {
  return update == UPDATE_ADD ? OP_SUM : update == UPDATE_MAX ? OP_MAXIMUM : OP_MINIMUM;
}

// The indices that can be told from the subscripts: each is the only one in some subscript.
static Levels recoverable_levels(const Tensor *update) {
  Levels found = 0;
  for (int i = 0; i < update->rank; i++) {
    const Expr *index = recoverable_index(update->subscripts[i]);
    if (index) found |= index->uses;
  }
  return found;
}

static Stage only_store(Compilation *c, Store store) {
  Stage stage = {0};
  PUSH(c->arena, stage.stores, store);
  return stage;
}

// Each element that is written has one point of the `kept` indices, which reduces over the others.
static Stage reducing_stage(Compilation *c, const Tensor *update, Store store, Levels kept) {
  Ir *ir = c->ir;
  Reindexing to = reindexing_start(ir);
  FOR_EACH (index, update->indices)
    if ((*index)->uses & kept) reindexing_keep(&to, *index);
  int kept_count = to.indices.count;
  FOR_EACH (index, update->indices)
    if (!((*index)->uses & kept)) reindexing_keep(&to, *index);
  store.condition = update->condition;
  store = store_rewrite(to.rewrite, &store);

  Op reduction = reduction_of(update->update);
  Type type = store.value->type;
  if (to.indices.count > kept_count) {
    const Expr *nothing = identity_of(ir, reduction, type);
    store.value = simple(ir, OP_SELECT, store.condition, store.value, nothing);
    store.condition = ir_bool(ir, true);
  }
  for (; to.indices.count > kept_count; to.indices.count--)
    store.value = simple(ir, reduction, to.indices.items[to.indices.count - 1], store.value);
  const Expr *old = simple_cast(ir, type, ir_read(ir, update->previous, store.subscripts));
  store.value =
      simple_cast(ir, update->type, simple(ir, combiner_of(reduction)->step, old, store.value));
  store.condition = both(ir, store.condition, tensor_holds(ir, update, store.subscripts));
  store.indices = to.indices;
  store.may_collide = false;
  return only_store(c, store);
}

static int add_atomic_stages(Compilation *c, const Tensor *update, Store store, StageList *stages) {
  Type type = type_is_float(update->type) ? store.value->type : type_info[update->type].computed;
  if (type == TYPE_BOOL) type = TYPE_I32;
  store.mode = STORE_ATOMIC;
  store.combine = reduction_of(update->update);
  store.value = simple_cast(c->ir, type, store.value);
  if (type == update->type) {
    PUSH(c->arena, *stages, only_store(c, store));
    return stages->count - 1;
  }
  add_widened_scatter(c, update, store, stages);
  return stages->count - 2;
}

int add_update_stages(Compilation *c, const Tensor *update, StageList *stages) {
  Store store = {
      .target = update,
      .indices = update->indices,
      .subscripts = update->subscripts,
      .value = update->value,
      .may_collide = true,
      .condition = both(c->ir, update->condition, tensor_holds(c->ir, update, update->subscripts))};
  Levels kept = recoverable_levels(update), needed = 0;
  for (int i = 0; i < update->rank; i++) needed |= update->subscripts[i]->needs;
  if (update->update != UPDATE_ASSIGN && needed != kept)
    return add_atomic_stages(c, update, store, stages);
  store.may_collide = __builtin_popcountll(kept) < update->indices.count;
  PUSH(c->arena, *stages,
       update->update == UPDATE_ASSIGN ? only_store(c, store)
                                       : reducing_stage(c, update, store, kept));
  return stages->count - 1;
}
