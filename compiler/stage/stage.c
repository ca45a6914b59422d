#include "compiler/stage/stage.h"

#include "compiler/ir/simplify.h"

Tensor *scratch_tensor(Compilation *c, const char *name, Type type, int rank,
                       const Expr *const *shape) {
  Tensor *tensor = NEW(c->arena, Tensor);
  *tensor = (Tensor){.kind = TENSOR_LET,
                     .number = c->tensor_count++,
                     .name = name,
                     .parameter = -1,
                     .type = type,
                     .rank = rank,
                     .shape = shape,
                     .buffer = NEW(c->arena, Buffer)};
  *tensor->buffer = (Buffer){.name = name, .parameter = -1, .alignment = 16, .first = tensor};
  return tensor;
}

Tensor *scratch_for(Compilation *c, const char *name, ExprList indices, const Expr *value) {
  const Expr **shape = NEW_ARRAY(c->arena, const Expr *, indices.count);
  for (int i = 0; i < indices.count; i++) shape[i] = index_extent(c->ir, indices.items[i]);
  Tensor *tensor = scratch_tensor(c, name, value->type, indices.count, shape);
  tensor->indices = indices;
  tensor->value = value;
  return tensor;
}

const Tensor *updated_scratch(Compilation *c, const Tensor *tensor) {
  Tensor *next = arena_copy(c->arena, tensor, sizeof *tensor);
  next->number = c->tensor_count++;
  next->previous = tensor;
  return next;
}

Stage defining_stage(Compilation *c, const Tensor *tensor) {
  Stage stage = {.rows = tensor->indices};
  PUSH(c->arena, stage.stores,
       (Store){.target = tensor,
               .indices = tensor->indices,
               .subscripts = tensor->indices.items,
               .value = tensor->value,
               .condition = ir_bool(c->ir, true)});
  return stage;
}

ExprList spanning_indices(Ir *ir, const Tensor *tensor) {
  ExprList indices = {0};
  for (int i = 0; i < tensor->rank; i++)
    PUSH(ir->arena, indices, ir_index(ir, i, ir_integer(ir, 0), tensor->shape[i], "i"));
  return indices;
}

const Expr *tensor_offset(Ir *ir, const Tensor *tensor, const Expr *const *subscripts) {
  const Expr *const *strides = tensor->buffer->strides;
  const Expr *offset = ir_integer(ir, 0);
  for (int i = 0; i < tensor->rank; i++)
    offset = strides ? plus(ir, offset, times(ir, subscripts[i], strides[i]))
                     : plus(ir, times(ir, offset, tensor->shape[i]), subscripts[i]);
  return offset;
}

const Expr *tensor_holds(Ir *ir, const Tensor *tensor, const Expr *const *subscripts) {
  const Expr *inside = ir_bool(ir, true);
  for (int i = 0; i < tensor->rank; i++) {
    inside = both(ir, inside, simple(ir, OP_LESS_EQUAL, ir_integer(ir, 0), subscripts[i]));
    inside = both(ir, inside, below(ir, subscripts[i], tensor->shape[i]));
  }
  return inside;
}

const Expr *tensor_elements(Ir *ir, const Tensor *tensor) {
  const Expr *count = ir_integer(ir, 1);
  for (int i = 0; i < tensor->rank; i++)
    count = times(ir, count, simple(ir, OP_MAX, tensor->shape[i], ir_integer(ir, 0)));
  return count;
}

Store store_rewrite(Rewrite *with, const Store *store) {
  Store result = *store;
  if (store->target) result.subscripts = rewrite_each(with, store->subscripts, store->target->rank);
  result.value = rewrite(with, store->value);
  result.condition = rewrite(with, store->condition);
  return result;
}

Stage stage_rewrite(Rewrite *with, const Stage *stage) {
  Arena *arena = with->ir->arena;
  Stage result = *stage;
  result.stores.items = NULL;
  result.stores.count = result.stores.capacity = 0;
  FOR_EACH (store, stage->stores) {
    Store rewritten = store_rewrite(with, store);
    rewritten.indices = (ExprList){0};
    FOR_EACH (index, store->indices) {
      const Expr *const *bounds = rewrite_each(with, (*index)->args, 2);
      PUSH(arena, rewritten.indices,
           ir_index(with->ir, (*index)->as.number, bounds[0], bounds[1], (*index)->name));
    }
    PUSH(arena, result.stores, rewritten);
  }
  Stage *steps = NEW_ARRAY(arena, Stage, stage->step_count);
  for (int i = 0; i < stage->step_count; i++) steps[i] = stage_rewrite(with, &stage->steps[i]);
  result.steps = steps;
  return result;
}

void store_roots(Arena *arena, const Store *store, ExprList *roots) {
  FOR_EACH (index, store->indices) {
    if (!is_constant(index_low(*index))) PUSH(arena, *roots, index_low(*index));
    if (!is_constant(index_end(*index))) PUSH(arena, *roots, index_end(*index));
  }
  PUSH(arena, *roots, store->condition);
  for (int i = 0; store->target && i < store->target->rank; i++)
    PUSH(arena, *roots, store->subscripts[i]);
  PUSH(arena, *roots, store->value);
}

static ExprList with_roots(Arena *arena, const Stage *stage, ExprList roots) {
  for (int i = 0; i < stage->step_count; i++)
    FOR_EACH (store, stage->steps[i].stores) store_roots(arena, store, &roots);
  FOR_EACH (store, stage->stores) store_roots(arena, store, &roots);
  return roots;
}

ExprList stage_roots(Arena *arena, const Stage *stage) {
  return with_roots(arena, stage, (ExprList){0});
}

ExprList stage_nodes(Arena *arena, const Stage *stage) {
  const Expr *few[64]; // most stages' roots fit, and take nothing from the arena
  ExprList roots = with_roots(arena, stage, (ExprList){few, 0, COUNT_OF(few)});
  return walk_all(arena, roots.items, roots.count, NULL, NULL);
}

ExprList stage_reads(Arena *arena, const Stage *stage) {
  ExprList nodes = stage_nodes(arena, stage), reads = {nodes.items, 0, nodes.capacity};
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ) reads.items[reads.count++] = *node;
  reads.capacity = reads.count;
  return reads;
}

bool stage_writes_buffer(const Stage *stage, const Buffer *buffer) {
  FOR_EACH (store, stage->stores)
    if (store->target && store->target->buffer == buffer) return true;
  return false;
}

bool stage_writes(const Stage *stage, const Tensor *tensor) {
  FOR_EACH (store, stage->stores)
    if (store->target == tensor) return true;
  return false;
}

bool stage_reads_overwritten(Arena *arena, const Stage *stage) {
  ExprList reads = stage_reads(arena, stage);
  FOR_EACH (read, reads) {
    const Tensor *tensor = (*read)->as.tensor, *latest = tensor->buffer->latest;
    if (latest && latest != tensor) return true;
  }
  return false;
}

const char *stage_name(const Stage *stage) {
  FOR_EACH (store, stage->stores)
    if (store->target) return store->target->name;
  return stage->body ? stage_name(&stage->body[stage->body_count - 1]) : "check";
}

bool is_shared_work(const Expr *expr, const void *stage) {
  return !is_reduction(expr) || is_row_reduction(stage, expr);
}

// Inside a reduction that lacks a row, that row's level may mean another index.
static bool may_hold_row_reductions(const Expr *expr, const void *context) {
  Levels rows = stage_row_levels(context);
  return expr->nesting && (expr->needs & rows) == rows;
}

ExprList row_reductions_under(Arena *arena, const Stage *stage, ExprList roots) {
  ExprList nodes = walk_all(arena, roots.items, roots.count, may_hold_row_reductions, stage);
  ExprList reductions = {0};
  FOR_EACH (node, nodes)
    if (is_row_reduction(stage, *node)) PUSH(arena, reductions, *node);
  return reductions;
}

ExprList stage_columns(Arena *arena, const Stage *stage) {
  ExprList reductions = row_reductions(arena, stage), columns = {0};
  FOR_EACH (reduction, reductions) {
    const Expr *column = reduction_index(*reduction);
    if (!list_holds(&columns, column)) PUSH(arena, columns, column);
  }
  FOR_EACH (store, stage->stores) {
    const Expr *column = store_column(stage, store);
    if (column && !list_holds(&columns, column)) PUSH(arena, columns, column);
  }
  return columns;
}

bool stage_has_rank(const Stage *stage) {
  bool found = false;
  FOR_EACH (store, stage->stores) {
    found |= store->value->has_rank || store->condition->has_rank;
    FOR_EACH (index, store->indices) found |= (*index)->has_rank;
    for (int i = 0; store->subscripts && i < store->target->rank; i++)
      found |= store->subscripts[i]->has_rank;
  }
  return found;
}

static bool is_no_repeat(const Expr *expr, const void *context) {
  (void)context;
  return expr->op != OP_REPEAT;
}

bool is_common_to_rows(Arena *arena, const Stage *stage, const Expr *expr) {
  ExprList nodes = walk_all(arena, &expr, 1, is_no_repeat, NULL);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_REPEAT ? !is_common_to_rows(arena, stage, (*node)->args[0])
                                 : list_holds(&stage->rows, *node))
      return false;
  return true;
}

bool has_common_reduction(Arena *arena, const Stage *stage) {
  ExprList reductions = row_reductions(arena, stage);
  FOR_EACH (reduction, reductions)
    if (reduction_body(*reduction)->op == OP_REPEAT && is_common_to_rows(arena, stage, *reduction))
      return true;
  return false;
}
