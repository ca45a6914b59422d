#include "compiler/transform/overwrite.h"

#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/exact.h"
#include "compiler/transform/cut.h"
#include "compiler/transform/rows.h"
#include "runtime/base/text.h"

bool hold_rows(Ir *ir, const Stage *stage, const Store *writer, Stage *holding) {
  if (stage->schedule || !is_map(ir->arena, stage)) return false;
  *holding = with_rows(ir, stage, rows_kept_apart(ir->arena, stage, writer));
  return stage_hazard(ir, holding) != HAZARD_ANYWHERE;
}

static const char *still_read(Arena *arena, const Tensor *old) {
  return arena_printf(arena, "'%s' is still read while or after it is overwritten", old->name);
}

// What the scatter can work out again by itself: no reduction, and no read of what it replaces.
static bool is_repeatable(Arena *arena, const Expr *expr, const Store *writer) {
  ExprList nodes = walk(arena, expr);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ && (*node)->as.tensor->buffer == writer->target->buffer)
      return false;
  return !expr->nesting;
}

// Adds a store of `expr` at each of the writer's points to `gathering`, and gives the read of it.
static const Expr *gather(Compilation *c, const Store *writer, const char *suffix, const Expr *expr,
                          Stage *gathering) {
  Tensor *gathered =
      scratch_for(c, JOIN(c->arena, writer->target->name, suffix), writer->indices, expr);
  gathered->type = narrowest_type(expr);
  PUSH(c->arena, gathering->stores, defining_stage(c, gathered).stores.items[0]);
  return ir_read(c->ir, gathered, writer->indices.items);
}

StageList gather_then_scatter(Compilation *c, const Stage *stage, const Store *writer) {
  Arena *arena = c->arena;
  StageList stages = {0};
  if (stage->schedule || stage->groups || writer->indices.count > MAX_RANK) return stages;
  FOR_EACH (index, writer->indices)
    if (!is_rectangular(arena, *index) || !is_integer(index_low(*index), 0)) return stages;
  Stage gathering = {.rows = stage->rows, .note = stage->note, .refusal = stage->refusal};
  Store scatter = *writer;
  scatter.value = gather(c, writer, "_new", writer->value, &gathering);
  if (!is_repeatable(arena, writer->condition, writer))
    scatter.condition = gather(c, writer, "_changes", writer->condition, &gathering);
  const Expr **subscripts = COPY_ARRAY(arena, writer->subscripts, writer->target->rank);
  for (int i = 0; i < writer->target->rank; i++)
    if (!is_repeatable(arena, subscripts[i], writer))
      subscripts[i] = gather(c, writer, "_at", subscripts[i], &gathering);
  scatter.subscripts = subscripts;
  FOR_EACH (store, stage->stores)
    if (store != writer) PUSH(arena, gathering.stores, *store);
  Stage scattering = {.rows = writer->indices, .note = still_read(arena, writer->target)};
  PUSH(arena, scattering.stores, scatter);
  PUSH(arena, stages, gathering);
  PUSH(arena, stages, scattering);
  return stages;
}

typedef struct {
  Compilation *c;
  const Tensor *old;
  TensorList *saved;
} OverwriteSaver;

static const Expr *save_read(Rewrite *self, const Expr *expr) {
  const OverwriteSaver *saver = self->context;
  if (expr->op != OP_READ || expr->as.tensor != saver->old) return NULL;
  const Expr *scope[MAX_LEVELS] = {0}, *moved = as_moved(self, expr, scope);
  return cut_out(saver->c, moved, scope, saver->saved);
}

static bool reads_tensor(Arena *arena, const Stage *stage, const Tensor *tensor) {
  ExprList reads = stage_reads(arena, stage);
  FOR_EACH (read, reads)
    if ((*read)->as.tensor == tensor) return true;
  return false;
}

bool save_reads(Compilation *c, const Tensor *old, Stage *reader, TensorList *saved) {
  if (!reads_tensor(c->arena, reader, old)) return true;
  if (reader->schedule || reader->groups) return false;
  // What placing has stored may be filled too late, or no longer at all.
  Stored *placed = c->stored;
  c->stored = stored_create(c->ir);
  int first = saved->count;
  *reader = rewrite_in_scope(c->ir, reader, save_read, &(OverwriteSaver){c, old, saved});
  c->stored = placed;
  for (int i = first; i < saved->count; i++) {
    Tensor *tensor = (Tensor *)saved->items[i];
    tensor->name = tensor->buffer->name = JOIN(c->arena, old->name, "_before");
    tensor->buffer->purpose = still_read(c->arena, old);
  }
  return !reads_tensor(c->arena, reader, old);
}

const Tensor *copy_before(Compilation *c, const Tensor *old, Stage *copying) {
  const char *name = arena_printf(c->arena, "%s_before", old->name);
  Tensor *copy = scratch_tensor(c, name, old->type, old->rank, old->shape);
  copy->indices = spanning_indices(c->ir, old);
  copy->value = ir_read(c->ir, old, copy->indices.items);
  *copying = defining_stage(c, copy);
  *copying = normalise_domain(c->ir, copying);
  copying->note = still_read(c->arena, old);
  return copy;
}

typedef struct {
  const Tensor *const *by_number;
  int count;
} Copies;

static const Expr *read_the_copy(Rewrite *self, const Expr *expr, const Expr *const *args) {
  const Copies *copies = self->context;
  if (expr->op != OP_READ || expr->as.tensor->number >= copies->count) return NULL;
  const Tensor *copy = copies->by_number[expr->as.tensor->number];
  return copy ? ir_read(self->ir, copy, args) : NULL;
}

Stage read_copies(Ir *ir, const Stage *stage, const Tensor *const *copies, int count) {
  Rewrite *redirect = rewrite_create(ir);
  redirect->context = &(Copies){copies, count};
  redirect->after = read_the_copy;
  return stage_rewrite(redirect, stage);
}
