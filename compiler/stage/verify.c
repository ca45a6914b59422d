#include "compiler/stage/verify.h"

#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/long_rows.h"

static const char *fault_of_indices(Arena *arena, const Stage *stage, const Store *store) {
  if (store->indices.count < stage->rows.count) return "a store has all the rows";
  for (int i = 0; i < store->indices.count; i++) {
    const Expr *index = store->indices.items[i];
    if (index->op != OP_INDEX || index->as.number != i || index->needs >> i != 1)
      return "a store's indices count up from level 0, and need only those before them";
    if (i >= stage->rows.count) continue;
    if (index != stage->rows.items[i]) return "a store's first indices are the rows";
    if (!is_integer(index_low(index), 0) || !is_rectangular(arena, index))
      return "a row runs from 0 to an end that is known at launch";
  }
  return NULL;
}

static const char *fault_of_types(const Store *store) {
  if (store->condition->type != TYPE_BOOL) return "a condition is a bool";
  if ((store->mode == STORE_FAULT) == (store->target != NULL))
    return "every store but a bounds check has a target";
  Type wanted = store->target ? type_info[store->target->type].computed : TYPE_U32;
  if (store->value->type != wanted) return "a value has its target's computed type";
  for (int i = 0; store->target && i < store->target->rank; i++)
    if (store->subscripts[i]->type != TYPE_I64) return "a subscript is an i64";
  return NULL;
}

static const char *fault_of_store(Arena *arena, const Stage *stage, const Store *store) {
  const char *fault = fault_of_indices(arena, stage, store);
  if (!fault) fault = fault_of_types(store);
  ExprList roots = {0};
  store_roots(arena, store, &roots);
  FOR_EACH (root, roots)
    if (!fault && levels_above((*root)->needs) > store->indices.count)
      fault = "an expression needs only its store's indices";
  return fault;
}

// No stage is kept for a tensor with no elements.
static bool is_ready(Ir *ir, const Tensor *tensor, const bool *written) {
  return tensor->kind == TENSOR_INPUT || written[tensor->number] ||
         tensor->buffer->crosses_a_loop || has_no_points(ir, spanning_indices(ir, tensor));
}

static const char *fault_of_stage(const Compilation *c, const Stage *stage, const bool *written) {
  if (!stage->stores.count && !stage->loop && !stage->body) return "a stage has a store";
  FOR_EACH (store, stage->stores) {
    const char *fault = fault_of_store(c->arena, stage, store);
    if (fault) return fault;
  }
  ExprList reads = stage_reads(c->arena, stage);
  FOR_EACH (read, reads) {
    if (!(*read)->as.tensor->buffer) return "a tensor that is read has memory";
    if (!is_ready(c->ir, (*read)->as.tensor, written))
      return "a tensor is written by an earlier stage than any that reads it";
  }
  return NULL;
}

static const char *fault_in_order(const Compilation *c, const Stage *stage, bool *written) {
  const char *fault = NULL;
  for (int i = 0; i < stage->step_count && !fault; i++)
    fault = fault_in_order(c, &stage->steps[i], written);
  if (!fault) fault = fault_of_stage(c, stage, written);
  for (int i = 0; i < stage->step_count; i++)
    FOR_EACH (store, stage->steps[i].stores)
      if (store->target) written[store->target->number] = false;
  const LongRows *lists = stage->long_rows;
  if (lists)
    written[lists->counts->number] = written[lists->rows->number] = written[lists->spans->number] =
        written[lists->parts->number] = true;
  for (int i = 0; i < stage->body_count && !fault; i++)
    fault = fault_in_order(c, &stage->body[i], written);
  FOR_EACH (store, stage->stores)
    if (store->target) written[store->target->number] = true;
  return fault;
}

tk_status verify_stages(const Compilation *c, StageList stages, const char *pass) {
  bool *written = NEW_ARRAY(c->arena, bool, c->tensor_count);
  FOR_EACH (stage, stages) {
    const char *rule = fault_in_order(c, stage, written);
    if (rule)
      return fail(TK_ERROR_INTERNAL, "after `%s`, stage %d of '%s' breaks a rule: %s", pass,
                  (int)(stage - stages.items) + 1, c->kernel->name, rule);
  }
  return TK_OK;
}
