#include "compiler/schedule/window/runs.h"

#include "compiler/codegen/run.h"
#include "compiler/ir/linear.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/access.h"
#include "runtime/base/text.h"

static const Expr *offset_at(Ir *ir, const Patch *patch, const Store *store, int point) {
  const Expr *coordinates[MOST_AXES];
  point_coordinates(ir, patch, point, coordinates);
  return substitute_all(ir, tensor_offset(ir, store->target, store->subscripts), coordinates,
                        patch->step->stage.rows.count);
}

StoreRuns find_runs(Ir *ir, const Patch *patch, const Store *store) {
  const PipelineStep *step = patch->step;
  const Tensor *target = store->target;
  const Expr *offset = tensor_offset(ir, target, store->subscripts);
  StoreRuns runs = {1, .row = NO_AXIS};
  for (int i = step->stage.rows.count - 1; i >= 0; i--) {
    const Expr *row = step->stage.rows.items[step->order[i]];
    if (minus(ir, offset, scaled(ir, row, runs.length))->uses & row->uses) break;
    runs.row = step->order[i];
    runs.length *= patch->shape.axes[runs.row].points;
    if (!is_integer(index_end(row), patch->shape.axes[runs.row].points)) break;
  }
  int bytes = type_info[target->type].bytes;
  runs.alignment = (int)smaller(target->buffer->alignment, VECTOR_BYTES);
  for (int point = 0; point < patch->points; point += runs.length)
    runs.alignment = (int)smaller(
        runs.alignment, bytes << smaller(known_zeros(offset_at(ir, patch, store, point)), 4));
  // In place, a lane could overwrite what its neighbour has yet to read.
  runs.is_skewed =
      runs.alignment < VECTOR_BYTES && runs.length * bytes % VECTOR_BYTES == 0 && !target->previous;
  return runs;
}

const Expr *declare_values(Emitter *e, const Tensor *target, const Expr *const *values, int count) {
  Ir *ir = e->ir;
  Type type = type_info[target->type].computed;
  Local *local = local_of_type(ir, JOIN(ir->arena, target->name, "_out"), type);
  Statement *declaration = add_statement(e, (Statement){STATEMENT_DECLARE, .local = local});
  PUSH(ir->arena, declaration->extents, count);
  for (int i = 0; i < count; i++) {
    const Expr *at = ir_integer(ir, i);
    assign(e, local_element(ir, local, type, (ExprList){&at, 1, 1}), values[i]);
  }
  return local_element(ir, local, type, (ExprList){0});
}

static void store_skewed(Emitter *e, StoreRuns runs, const Run *run, const Expr *values,
                         const Lanes *lanes) {
  Ir *ir = e->ir;
  const Expr *place = lanes->places[runs.row];
  const Expr *count = simple(ir, OP_SELECT, run->wanted, run->to, ir_integer(ir, 0));
  evaluate(e, call(ir, TYPE_BOOL, "tk::store_skewed", run->address, values, count, lanes->mask,
                   below(ir, ir_integer(ir, 0), place),
                   below(ir, place, ir_integer(ir, lanes->patches[runs.row] - 1)), NULL));
}

static void store_run(Emitter *e, const Patch *patch, const Store *store, StoreRuns runs, int first,
                      const Expr *const *values, const Lanes *lanes) {
  Ir *ir = e->ir;
  const Expr *coordinates[MOST_AXES], *offset = offset_at(ir, patch, store, first);
  point_coordinates(ir, patch, first, coordinates);
  Run run = {.width = runs.length,
             .alignment = runs.alignment,
             .wanted =
                 substitute_all(ir, store->condition, coordinates, patch->step->stage.rows.count)};
  if (is_integer(run.wanted, 0)) return;
  run.address = address_of(ir, store->target, offset);
  FOR_EACH (row, patch->step->stage.rows) {
    int level = (*row)->as.number;
    if (level == runs.row && runs.length > 1)
      run.to = scaled(ir, minus(ir, index_end(*row), coordinates[level]),
                      runs.length / patch->shape.axes[level].points);
    else
      run.wanted = both(ir, run.wanted, below(ir, coordinates[level], index_end(*row)));
  }
  if (runs.is_skewed) {
    store_skewed(e, runs, &run, declare_values(e, store->target, values, runs.length), lanes);
    return;
  }
  if (run.to && is_integer(below(ir, run.to, ir_integer(ir, runs.length)), 0)) run.to = NULL;
  Scope *around = e->scope;
  open_if(e, run.wanted);
  if (runs.length > 1)
    evaluate(e, run_store(ir, &run, declare_values(e, store->target, values, runs.length)));
  else
    assign(e,
           ir_node(ir, OP_LOAD, store->value->type, run.address->as, 2,
                   (const Expr *[]){offset, ir_bool(ir, true)}),
           *values);
  leave_to(e, around);
}

void store_results(Emitter *e, const Patch *patch, const Store *store, const Results *results,
                   const Lanes *lanes) {
  StoreRuns runs = find_runs(e->ir, patch, store);
  for (int first = 0; first < patch->points; first += runs.length)
    store_run(e, patch, store, runs, first, results->values + first, lanes);
}
