#include "compiler/schedule/window/pipeline.h"

#include "compiler/codegen/emit.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/window/order.h"
#include "compiler/schedule/window/terms.h"
#include "compiler/stage/access.h"
#include "compiler/stage/exact.h"

enum { LONGEST_WHOLE_ROW = 64, WIDEST_HALO = 1024 };

const PipelineStep *step_holding(const Pipeline *pipeline, const Tensor *tensor) {
  for (const PipelineStep *step = pipeline->steps.items; step < last_step(pipeline); step++)
    if (stage_writes(&step->stage, tensor)) return step;
  return NULL;
}

const Expr *stored_value(const Store *store) {
  return before_rounding(store->value, store->target->type);
}

// By the strides of the first store. A box is row-major, and totals have their rows in order.
static void order_rows(Ir *ir, PipelineStep *step, bool is_last) {
  const Stage *stage = &step->stage;
  const Store *store = stage->stores.items;
  Access access = access_at(ir, store->target, store->subscripts);
  double strides[MOST_AXES];
  for (int row = 0; row < stage->rows.count; row++) {
    bool is_placed = is_last && store->mode == STORE_SET;
    strides[row] = is_placed ? stride_along(ir, &access, stage->rows.items[row]) : 0;
    int at = row;
    for (; at && strides[step->order[at - 1]] < strides[row]; at--)
      step->order[at] = step->order[at - 1];
    step->order[at] = row;
  }
}

static bool add_step(Pipeline *pipeline, const Stage *stage, bool is_last) {
  Ir *ir = pipeline->c->ir;
  PipelineStep step = {0};
  if (stage->rows.count > MOST_AXES || !write_out_windows(ir, stage, &step.stage)) return false;
  ExprList roots = {0};
  Stage written = step.stage;
  step.stage = (Stage){.rows = stage->rows};
  step.fault = ir_constant(ir, TYPE_U32, (Value){0});
  FOR_EACH (store, written.stores) {
    if (store->target) {
      PUSH(ir->arena, step.stage.stores, *store);
      PUSH(ir->arena, roots, stored_value(store));
    } else {
      step.fault = simple(ir, OP_MAX, step.fault, store->value);
    }
  }
  PUSH(ir->arena, roots, step.fault);
  step.nodes = order_for_registers(ir->arena, roots);
  FOR_EACH (node, step.nodes)
    if ((*node)->op == OP_READ) PUSH(ir->arena, step.reads, *node);
  step.paired = find_paired(ir->arena, &pipeline->c->facts->target, step.nodes);
  order_rows(ir, &step, is_last);
  for (int row = 0; row < stage->rows.count; row++)
    step.halos[row] = (Halo){is_last ? row : NO_AXIS, is_last, 0, 0};
  PUSH(ir->arena, pipeline->steps, step);
  return true;
}

// What one read asks of a row of the step that it reads; a scale of 0 if it asks for all of it.
static Halo halo_for(const PipelineStep *reader, Slide slide) {
  if (slide.axis == NO_AXIS || !slide.is_bound) return (Halo){.follows = NO_AXIS};
  Halo own = reader->halos[slide.axis];
  int scale = (int)slide.scale;
  if (own.follows == NO_AXIS || scale > LONGEST_STRIDE / own.scale)
    return (Halo){.follows = NO_AXIS};
  return (Halo){own.follows, scale * own.scale, scale * own.low + slide.low,
                scale * own.high + slide.high};
}

// Gives row `row` of step `writer` its halo, once all later steps have theirs.
static bool find_halo(Pipeline *pipeline, int writer, int row) {
  Ir *ir = pipeline->c->ir;
  PipelineStep *step = &pipeline->steps.items[writer];
  const Expr *extent = index_end(step->stage.rows.items[row]);
  bool is_whole = row == step->stage.rows.count - 1 && extent->range.high <= SHORT_AXIS;
  bool strays = false;
  Halo halo = {.follows = NO_AXIS};
  int first_link = pipeline->links.count;
  for (const PipelineStep *reader = step + 1; reader <= last_step(pipeline); reader++)
    FOR_EACH (read, reader->reads) {
      if (!stage_writes(&step->stage, (*read)->as.tensor)) continue;
      const Expr *subscript = (*read)->args[row];
      Slide slide = slide_of(ir, subscript, reader->stage.rows);
      Halo own = halo_for(reader, slide);
      if (!halo.scale) halo = own;
      is_whole |= !own.scale || own.follows != halo.follows || own.scale != halo.scale;
      halo.low = smaller(halo.low, own.low);
      halo.high = larger(halo.high, own.high);
      strays |= !is_integer(simple(ir, OP_LESS_EQUAL, ir_integer(ir, 0), subscript), 1) ||
                !is_integer(below(ir, subscript, extent), 1);
      PUSH(ir->arena, pipeline->links,
           (PipelineLink){(int)(reader - pipeline->steps.items), writer, row, slide});
    }
  if (is_whole || !halo.scale) {
    pipeline->links.count = first_link;
    return !strays && is_constant(extent) && range_within(extent->range, 1, LONGEST_WHOLE_ROW);
  }
  step->halos[row] = halo;
  step->is_read_outside |= strays;
  return halo.low >= -WIDEST_HALO && halo.high <= WIDEST_HALO;
}

// The stores to one target, which are its taps, share an array.
static void name_totals(Pipeline *pipeline, const Stage *stage) {
  Ir *ir = pipeline->c->ir;
  pipeline->totals = NEW_ARRAY(ir->arena, Local *, stage->stores.count);
  for (int i = 0; i < stage->stores.count; i++) {
    const Store *store = &stage->stores.items[i];
    if (store->mode != STORE_TOTAL) continue;
    pipeline->has_totals = true;
    for (int d = 0; d < store->target->rank; d++) pipeline->kept |= store->subscripts[d]->uses;
    pipeline->totals[i] = i && store[-1].target == store->target
                              ? pipeline->totals[i - 1]
                              : local_of_type(ir, "totals", store->value->type);
  }
}

bool make_pipeline(Compilation *c, const Stage *stage, Pipeline *pipeline) {
  *pipeline = (Pipeline){.c = c};
  for (int i = 0; i < stage->step_count; i++)
    if (!add_step(pipeline, &stage->steps[i], false)) return false;
  if (!add_step(pipeline, stage, true)) return false;
  name_totals(pipeline, &last_step(pipeline)->stage);
  for (int writer = stage->step_count - 1; writer >= 0; writer--)
    for (int row = 0; row < stage->steps[writer].rows.count; row++)
      if (!find_halo(pipeline, writer, row)) return false;
  return true;
}
