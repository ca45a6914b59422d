#include "compiler/schedule/loop/turn.h"

#include "compiler/schedule/loop/steps.h"
#include "compiler/stage/access.h"
#include "runtime/base/text.h"

// Fewer stay in registers, and more take one block longer than launches of a product would.
enum { FEWEST_BYTES = 16 << 10, MOST_BYTES = 2 << 20 };

typedef struct {
  Compilation *c;
  const Stage *loop;
  StageList copying;
} WeightTurner;

static bool is_written_in(StageList stages, const Buffer *buffer) {
  FOR_EACH (stage, stages)
    if (stage_writes_buffer(stage, buffer) || is_written_in(stage_body(stage), buffer)) return true;
  return false;
}

static bool is_reduced_along_rows(const WeightTurner *turner, const Rewrite *scope,
                                  const Expr *read) {
  Ir *ir = turner->c->ir;
  const Tensor *tensor = read->as.tensor;
  if (read->count < 2 || !(read->args[read->count - 1]->uses & scope->bound) ||
      !(read->uses & ~scope->bound) || mentions(ir->arena, read, turner->loop->pass))
    return false;
  double bytes = is_constant(tensor_elements(ir, tensor)) ? tensor_bytes(ir, tensor) : 0;
  return bytes >= FEWEST_BYTES && bytes <= MOST_BYTES &&
         !is_written_in(stage_body(turner->loop), tensor->buffer);
}

// With the last of them first.
static const Expr **rotated(Arena *arena, const Expr *const *items, int count) {
  const Expr **result = NEW_ARRAY(arena, const Expr *, count);
  for (int i = 0; i < count; i++) result[(i + 1) % count] = items[i];
  return result;
}

static const Tensor *turned_copy(WeightTurner *turner, const Tensor *tensor) {
  Compilation *c = turner->c;
  FOR_EACH (stage, turner->copying)
    if (stage->stores.items->value->as.tensor == tensor) return stage->stores.items->target;
  Tensor *copy = scratch_tensor(c, JOIN(c->arena, tensor->name, "_turned"), tensor->type,
                                tensor->rank, rotated(c->arena, tensor->shape, tensor->rank));
  copy->indices = spanning_indices(c->ir, copy);
  const Expr *subscripts[MAX_RANK];
  for (int d = 0; d < tensor->rank; d++)
    subscripts[d] = copy->indices.items[(d + 1) % tensor->rank];
  copy->value = ir_read(c->ir, tensor, subscripts);
  PUSH(c->arena, turner->copying, defining_stage(c, copy));
  return copy;
}

static const Expr *read_the_copy(Rewrite *self, const Expr *expr, const Expr *const *args) {
  WeightTurner *turner = self->context;
  if (expr->op != OP_READ || !is_reduced_along_rows(turner, self, expr)) return NULL;
  return ir_read(self->ir, turned_copy(turner, expr->as.tensor),
                 rotated(self->ir->arena, args, expr->count));
}

StageList turn_weights(Compilation *c, const Region *region) {
  Stage loop = *region->statements.items;
  WeightTurner turner = {c, .loop = region->statements.items};
  Rewrite *turning = rewrite_create(c->ir);
  turning->context = &turner;
  turning->after = read_the_copy;
  Stage *body = COPY_ARRAY(c->arena, loop.body, loop.body_count);
  for (int i = 0; i < loop.body_count; i++)
    if (!body[i].loop && !stage_has_rank(&body[i])) body[i] = stage_rewrite(turning, &body[i]);
  loop.body = body;
  if (turner.copying.count) PUSH(c->arena, turner.copying, loop);
  return turner.copying;
}
