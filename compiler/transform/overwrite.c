#include "compiler/transform/overwrite.h"

#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

static bool reads_buffer(const Expr *expr, const Store *writer) {
  return expr->op == OP_READ && expr->as.tensor->buffer == writer->target->buffer;
}

static bool is_in_own_row(const Stage *stage, const Store *writer, const Expr *read) {
  FOR_EACH (row, stage->rows) {
    bool same = false;
    for (int i = 0; i < read->count; i++)
      same |= read->args[i] == *row && writer->subscripts[i] == *row;
    if (!same) return false;
  }
  return true;
}

// A row's reductions all end before any of its stores begin.
static bool reduces_safely(Arena *arena, const Stage *stage, const Store *writer,
                           const Expr *reduction) {
  ExprMap reading = {.arena = arena};
  ExprList nodes = walk(arena, reduction);
  FOR_EACH (node, nodes) {
    const Expr *expr = *node;
    bool reads = reads_buffer(expr, writer);
    if (reads && !is_in_own_row(stage, writer, expr)) return false;
    for (int i = 0; i < expr->count; i++) reads |= map_get(&reading, expr->args[i]) != NULL;
    for (int i = 0; is_reduction(expr) && i < 2; i++)
      reads |= map_get(&reading, reduction_index(expr)->args[i]) != NULL;
    if (is_reduction(expr) && reads && !is_row_reduction(stage, expr)) return false;
    if (reads && !is_reduction(expr)) map_put(&reading, expr, expr);
  }
  return true;
}

static bool is_own_element(const Stage *stage, const Store *writer, const Store *reader,
                           const Expr *read) {
  bool own = !writer->may_collide && store_column(stage, reader) == store_column(stage, writer) &&
             (reader == writer || (reader->indices.count == writer->indices.count &&
                                   writer->indices.count <= stage->rows.count + 1));
  for (int i = 0; own && i < read->count; i++) own = read->args[i] == writer->subscripts[i];
  // Every thread of a row works out its ranges, but only one writes.
  return own && (read->uses != stage_row_levels(stage) || !store_column(stage, writer));
}

bool overwrites_safely(Arena *arena, const Stage *stage, const Store *writer) {
  if (!writer->target || !writer->target->previous) return true;
  FOR_EACH (reader, stage->stores) {
    ExprList roots = {0};
    store_roots(arena, reader, &roots);
    ExprList nodes = walk_all(arena, roots.items, roots.count, outside_reductions, NULL);
    FOR_EACH (node, nodes) {
      if (is_reduction(*node) && !reduces_safely(arena, stage, writer, *node)) return false;
      if (reads_buffer(*node, writer) && !is_own_element(stage, writer, reader, *node))
        return false;
    }
  }
  return true;
}

static const Expr *read_the_copy(Rewrite *self, const Expr *expr, const Expr *const *args) {
  const Tensor *const *copies = self->context;
  const Tensor *copy = expr->op == OP_READ ? copies[expr->as.tensor->number] : NULL;
  return copy ? ir_read(self->ir, copy, args) : NULL;
}

static const Tensor *make_copy(Compilation *c, const Tensor *old) {
  const char *name = arena_printf(c->arena, "%s_before", old->name);
  Tensor *copy = scratch_tensor(c, name, old->type, old->rank, old->shape);
  copy->indices = spanning_indices(c->ir, old);
  copy->value = ir_read(c->ir, old, copy->indices.items);
  return copy;
}

StageList copy_what_is_still_read(Compilation *c, StageList stages) {
  int *last_reader = NEW_ARRAY(c->arena, int, c->tensor_count);
  const Tensor **copies = NEW_ARRAY(c->arena, const Tensor *, c->tensor_count);
  for (int i = 0; i < stages.count; i++) {
    ExprList reads = stage_reads(c->arena, &stages.items[i]);
    FOR_EACH (read, reads) last_reader[(*read)->as.tensor->number] = i;
  }
  StageList result = {0};
  bool copied = false;
  for (int i = 0; i < stages.count; i++) {
    Stage stage = stages.items[i];
    FOR_EACH (store, stage.stores) {
      const Tensor *old = store->target ? store->target->previous : NULL;
      if (!old || (last_reader[old->number] <= i && overwrites_safely(c->arena, &stage, store)))
        continue;
      copies[old->number] = make_copy(c, old);
      Stage copying = defining_stage(c, copies[old->number]);
      copying = normalise_domain(c->ir, &copying);
      copying.note =
          arena_printf(c->arena, "'%s' is still read while or after it is overwritten", old->name);
      if (copying.stores.count) PUSH(c->arena, result, copying);
      copied = true;
    }
    if (copied) {
      Rewrite *redirect = rewrite_create(c->ir);
      redirect->context = copies;
      redirect->after = read_the_copy;
      stage = stage_rewrite(redirect, &stage);
    }
    PUSH(c->arena, result, stage);
  }
  return result;
}
