#include "compiler/transform/dead.h"

// What the stages after some point do to a buffer.
typedef struct {
  const Tensor *oldest_read; // of its versions, or null; an old one may be read from a copy
  const Tensor *replacing;   // the first version that is stored in full, or null
} Future;

static Future *future_of(Future *futures, const Tensor *tensor) {
  return &futures[tensor->buffer->first->number];
}

// A version of a buffer is also needed by the update that follows it.
static bool is_needed(const Store *store, Future *futures) {
  const Tensor *target = store->target;
  if (!target) return true;
  const Future *future = future_of(futures, target);
  const Tensor *read = future->oldest_read, *replacing = future->replacing;
  bool is_replaced = replacing && target->number < replacing->number &&
                     (!read || read->number >= replacing->number);
  return !is_replaced && (read || !is_local_scratch(target->buffer));
}

static bool replaces_all(Ir *ir, const Store *store) {
  const Tensor *target = store->target;
  if (store->mode != STORE_SET || !target->previous || !is_integer(store->condition, 1))
    return false;
  ExprList all = spanning_indices(ir, target);
  return are_same_lists(all, store->indices) &&
         ir_read(ir, target, all.items) == ir_read(ir, target, store->subscripts);
}

static Stage without_dead_stores(Arena *arena, const Stage *stage, Future *futures) {
  Stage live = *stage;
  live.stores = (__typeof__(live.stores)){0};
  FOR_EACH (store, stage->stores)
    if (is_needed(store, futures)) PUSH(arena, live.stores, *store);
  // A skeleton has been fitted to all its stores.
  bool changes =
      live.stores.count < stage->stores.count && (!stage->schedule || !live.stores.count);
  return changes ? live : *stage;
}

StageList drop_dead_stores(Compilation *c, StageList stages) {
  Future *futures = NEW_ARRAY(c->arena, Future, c->tensor_count);
  Stage *live = NEW_ARRAY(c->arena, Stage, stages.count);
  int first = stages.count;
  for (int i = stages.count - 1; i >= 0; i--) {
    Stage stage = without_dead_stores(c->arena, &stages.items[i], futures);
    if (!stage.stores.count) continue;
    live[--first] = stage;
    FOR_EACH (store, stage.stores)
      if (!stage.schedule && !stage.body && !stage.live_rows && replaces_all(c->ir, store))
        future_of(futures, store->target)->replacing = store->target;
    ExprList reads = stage_reads(c->arena, &stage);
    FOR_EACH (read, reads) {
      const Tensor *tensor = (*read)->as.tensor,
                   **oldest = &future_of(futures, tensor)->oldest_read;
      if (!*oldest || tensor->number < (*oldest)->number) *oldest = tensor;
    }
  }
  return (StageList){live + first, stages.count - first, stages.count - first};
}

// A later merge takes a tensor's value from the tensor, where it must not read what is dropped.
StageList drop_joined_stores(Compilation *c, StageList statements) {
  FOR_EACH (statement, statements)
    FOR_EACH (store, statement->stores) {
      Tensor *target = (Tensor *)store->target;
      if (store->mode == STORE_SET && target->kind != TENSOR_UPDATED && target->value &&
          are_same_lists(target->indices, store->indices))
        target->value = store->value;
    }
  return drop_dead_stores(c, statements);
}
