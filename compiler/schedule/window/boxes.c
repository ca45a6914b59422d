#include "compiler/schedule/window/boxes.h"

#include "compiler/ir/prove.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/access.h"
#include "compiler/stage/domain.h"

enum {
  FEWEST_READS = 9, // of one tensor, for each point
  MARGIN_UNIT = 16, // which keeps a step's patches at whole vectors of what it reads
  WIDEST_MARGIN = 64,
};

typedef struct {
  const Tensor *old, *new;
  int row; // along which the new one has margins, or NO_AXIS
  int64_t margin;
} Replacement;

// `subscript` without its `% extent`, and as near to its row as can be; or null if it has none.
static const Expr *unwrapped(Ir *ir, const Expr *subscript, const Expr *extent) {
  if (subscript->op != OP_MODULO || subscript->args[1] != extent) return NULL;
  Linear sum = linear_of(subscript->args[0]);
  const Expr *place = ir_integer(ir, sum.constant);
  if (is_constant(extent) && extent->range.low > 0)
    place = ir_integer(ir, sum.constant - divide_down(2 * sum.constant + extent->range.low,
                                                      2 * extent->range.low) *
                                              extent->range.low);
  for (int i = 0; i < sum.count; i++) {
    const Expr *atom = sum.terms[i].atom, *inner = unwrapped(ir, atom, extent);
    if (atom != extent)
      place = plus(ir, place, scaled(ir, inner ? inner : atom, sum.terms[i].factor));
  }
  return place;
}

static const Expr *replace_read(Rewrite *self, const Expr *expr, const Expr *const *args) {
  const Replacement *replacement = self->context;
  if (expr->op != OP_READ || expr->as.tensor != replacement->old) return NULL;
  const Expr **subscripts = COPY_ARRAY(self->ir->arena, args, expr->count);
  int row = replacement->row;
  if (row != NO_AXIS) {
    const Expr *place = unwrapped(self->ir, args[row], replacement->old->shape[row]);
    subscripts[row] = shifted(self->ir, place ? place : args[row], replacement->margin);
  }
  return ir_read(self->ir, replacement->new, subscripts);
}

static void replace_reads(Ir *ir, Stage *stage, Replacement replacement) {
  Rewrite *replacing = rewrite_create(ir);
  replacing->context = &replacement;
  replacing->after = replace_read;
  *stage = stage_rewrite(replacing, stage);
}

static bool is_worth_a_box(Ir *ir, const PipelineStep *step, const Tensor *tensor) {
  int reads = 0, last = tensor->rank - 1;
  FOR_EACH (read, step->reads)
    if ((*read)->as.tensor == tensor && (*read)->needs & stage_row_levels(&step->stage))
      reads += slide_of(ir, (*read)->args[last], step->stage.rows).axis != NO_AXIS;
  if (reads < FEWEST_READS || tensor->rank > MOST_AXES) return false;
  const Expr *const *strides = tensor->buffer->strides;
  if (strides && !is_integer(strides[last], 1)) return false;
  int64_t zeros = smaller(known_zeros(tensor->shape[last]),
                          strides && last ? known_zeros(strides[last - 1]) : 4);
  return smaller(type_info[tensor->type].bytes << zeros, tensor->buffer->alignment) < VECTOR_BYTES;
}

bool box_unaligned_inputs(const Pipeline *pipeline, const Stage *given, Stage *stage) {
  *stage = *given;
  Compilation *c = pipeline->c;
  ExprMap seen = {.arena = c->arena}; // by a read at the tensor's own indices
  StageList steps = {0};
  FOR_EACH (step, pipeline->steps)
    FOR_EACH (read, step->reads) {
      const Tensor *tensor = (*read)->as.tensor;
      if (!tensor->rank || step_holding(pipeline, tensor)) continue;
      ExprList indices = spanning_indices(c->ir, tensor);
      const Expr *element = ir_read(c->ir, tensor, indices.items);
      if (map_get(&seen, element)) continue;
      map_put(&seen, element, element);
      if (!is_worth_a_box(c->ir, step, tensor)) continue;
      Tensor *copy = scratch_for(c, tensor->name, indices, element);
      copy->type = tensor->type;
      replace_reads(c->ir, stage, (Replacement){tensor, copy, NO_AXIS, 0});
      PUSH(c->arena, steps, defining_stage(c, copy));
    }
  bool has_any = steps.count;
  for (int i = 0; i < stage->step_count; i++) PUSH(c->arena, steps, stage->steps[i]);
  stage->steps = steps.items;
  stage->step_count = steps.count;
  return has_any;
}

// How far the reads of a step wrap around along one row; 0 if none does, or if one is not inside.
static int64_t margin_for(Ir *ir, const Stage *stage, const Stage *step, int row) {
  const Expr *extent = index_end(step->rows.items[row]), *zero = ir_integer(ir, 0);
  ExprList reads = stage_reads(ir->arena, stage);
  int64_t margin = 0;
  FOR_EACH (read, reads) {
    if (!stage_writes(step, (*read)->as.tensor)) continue;
    const Expr *subscript = (*read)->args[row], *place = unwrapped(ir, subscript, extent);
    int64_t own = place ? MARGIN_UNIT : 0;
    while (!prove_ordered(ir, zero, -own, place ? place : subscript) ||
           !prove_ordered(ir, place ? place : subscript, 1 - own, extent))
      if (!place || (own += MARGIN_UNIT) > WIDEST_MARGIN * stage->step_count) return 0;
    margin = larger(margin, own);
  }
  return margin;
}

static void add_margins(Compilation *c, Stage *stage, int number, int row, int64_t margin) {
  Ir *ir = c->ir;
  Stage old = stage->steps[number], wider = {.rows = old.rows};
  const Expr *index = old.rows.items[row], *extent = index_end(index);
  wider.rows.items = COPY_ARRAY(c->arena, old.rows.items, old.rows.count);
  const Expr *own = wider.rows.items[row] =
      ir_index(ir, row, index_low(index), shifted(ir, extent, 2 * margin), index->name);
  FOR_EACH (store, old.stores) {
    const Expr *value = substitute(ir, store->value, index,
                                   simple(ir, OP_MODULO, shifted(ir, own, -margin), extent));
    Tensor *tensor = scratch_for(c, store->target->name, wider.rows, value);
    tensor->type = store->target->type;
    replace_reads(ir, stage, (Replacement){store->target, tensor, row, margin});
    PUSH(c->arena, wider.stores, defining_stage(c, tensor).stores.items[0]);
  }
  ((Stage *)stage->steps)[number] = wider; // the rewrite has made a new array
}

void unwrap_steps(Compilation *c, Stage *stage) {
  for (int number = stage->step_count - 1; number >= 0; number--)
    for (int row = 0; row < stage->steps[number].rows.count; row++) {
      int64_t margin = margin_for(c->ir, stage, &stage->steps[number], row);
      if (margin) add_margins(c, stage, number, row, margin);
    }
}
