#include "compiler/schedule/window/totals.h"

#include "compiler/codegen/accumulator.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "runtime/base/text.h"

// The stores to one target.
typedef struct {
  const Store *first;
  Local *array;
  int count; // of the array's elements: a tap's, for each point of a patch along the kept rows
} Totals;

typedef LIST(Totals) TotalsList;

static int product_along(const WindowBlock *block, const int *sizes, Levels rows) {
  int product = 1;
  for (int row = 0; row < last_step(block->pipeline)->stage.rows.count; row++)
    if (rows & level_bit(row)) product *= sizes[row];
  return product;
}

static TotalsList list_totals(const WindowBlock *block) {
  const Pipeline *pipeline = block->pipeline;
  const Stage *stage = &last_step(pipeline)->stage;
  TotalsList list = {0};
  for (int i = 0; i < stage->stores.count; i++) {
    Local *array = pipeline->totals[i];
    if (!array) continue;
    if (!list.count || list.items[list.count - 1].array != array)
      PUSH(block->e->ir->arena, list, (Totals){&stage->stores.items[i], array, 0});
    list.items[list.count - 1].count += product_along(block, block->tiling->points, pipeline->kept);
  }
  return list;
}

static const Expr *counter(Ir *ir, int level, int64_t count, const char *name) {
  return ir_index(ir, level, ir_integer(ir, 0), ir_integer(ir, count), name);
}

void start_totals(const WindowBlock *block) {
  Emitter *e = block->e;
  TotalsList list = list_totals(block);
  FOR_EACH (totals, list) {
    Type type = totals->first->value->type;
    const Expr *slot = counter(e->ir, 0, totals->count, "slot");
    accumulator_from(e, totals->first->combine, totals->array,
                     identity_of(e->ir, totals->first->combine, type), (ExprList){&slot, 1, 1});
  }
}

void update_totals(Emitter *e, const Results *results) {
  for (int i = 0; i < results->value_count; i++) {
    const Expr *slot = ir_integer(e->ir, results->first_total + i), *value = results->values[i];
    assign(e, local_element(e->ir, results->totals, value->type, (ExprList){&slot, 1, 1}), value);
  }
}

// Takes a digit for each of the rows at `levels` from `flat`, and gives what is left of that.
static const Expr *take_digits(const WindowBlock *block, const Expr *flat, const int *sizes,
                               Levels levels, const Expr **digits) {
  const PipelineStep *last = last_step(block->pipeline);
  for (int i = last->stage.rows.count - 1; i >= 0; i--) {
    int row = last->order[i];
    if (!(levels & level_bit(row))) continue;
    digits[row] = modulo(block->e->ir, flat, sizes[row]);
    flat = divided(block->e->ir, flat, sizes[row]);
  }
  return flat;
}

// A thread for each of the block's results goes through the threads that have a share of it.
static void store_part(const WindowBlock *block, const Totals *totals, const Expr *shared,
                       const Expr *part) {
  Emitter *e = block->e;
  Ir *ir = e->ir;
  const WindowTiling *tiling = block->tiling;
  const PipelineStep *last = last_step(block->pipeline);
  const Store *store = totals->first;
  Levels kept = block->pipeline->kept;
  int threads = block->plan.threads,
      results = totals->count * product_along(block, tiling->patches, kept);
  Scope *around = e->scope;
  const Expr *round = counter(ir, 0, divide_up(results, threads), "round");
  open_loop(e, round, false);
  const Expr *result =
      declare_constant(e, "result", plus(ir, scaled(ir, round, threads), block->thread));
  const Expr *places[MOST_AXES], *offsets[MOST_AXES], *coordinates[MOST_AXES];
  const Expr *slot = take_digits(block, result, tiling->patches, kept, places);
  const Expr *tap = take_digits(block, slot, tiling->points, kept, offsets);
  const Expr *sharer = counter(ir, 1, product_along(block, tiling->patches, ~kept), "sharer");
  take_digits(block, sharer, tiling->patches, ~kept, places);
  const Expr *thread = ir_integer(ir, 0), *wanted = below(ir, result, ir_integer(ir, results));
  for (int i = 0; i < last->stage.rows.count; i++) {
    int row = last->order[i];
    thread = plus(ir, scaled(ir, thread, tiling->patches[row]), places[row]);
    coordinates[row] = last->stage.rows.items[row];
    if (!(kept & level_bit(row))) continue;
    const Expr *patch = plus(ir, scaled(ir, block->tiles[row], tiling->patches[row]), places[row]);
    coordinates[row] = plus(ir, scaled(ir, patch, tiling->points[row]), offsets[row]);
    wanted = both(ir, wanted, below(ir, coordinates[row], index_end(last->stage.rows.items[row])));
  }
  const Expr *subscripts[MAX_RANK] = {part};
  for (int d = 1; d < store->target->rank; d++)
    subscripts[d] = substitute_all(ir, store->subscripts[d], coordinates, last->stage.rows.count);
  subscripts[store->target->rank - 1] = tap;
  open_if(e, wanted);
  Type type = store->value->type;
  const Expr *share =
      call(ir, type, ".get", shared, plus(ir, scaled(ir, slot, threads + 1), thread), NULL);
  const Expr *place[] = {tensor_offset(ir, store->target, subscripts), ir_bool(ir, true)};
  assign(e, ir_node(ir, OP_LOAD, type, (Payload){.tensor = store->target}, 2, place),
         ir_op(ir, store->combine, sharer, share));
  leave_to(e, around);
}

void finish_totals(const WindowBlock *block, const Expr *part) {
  Emitter *e = block->e;
  Ir *ir = e->ir;
  TotalsList list = list_totals(block);
  int pitch = block->plan.threads + 1, offset = 0;
  add_comment(e, "The block combines its threads' totals");
  if (block->pipeline->steps.count > 1) evaluate(e, call(ir, TYPE_BOOL, "__syncthreads", NULL));
  ExprList arrays = {0};
  FOR_EACH (totals, list) {
    Type type = totals->first->value->type;
    const Expr *shared = declare_shared_array(e, "shares", type, offset);
    offset += (int)divide_up((int64_t)totals->count * pitch * type_info[type].bytes, 8) * 8;
    PUSH(ir->arena, arrays, shared);
    Scope *around = e->scope;
    const Expr *slot = counter(ir, 0, totals->count, "slot");
    open_loop(e, slot, true);
    evaluate(e,
             call(ir, TYPE_BOOL, ".set", shared, plus(ir, scaled(ir, slot, pitch), block->thread),
                  local_element(ir, totals->array, type, (ExprList){&slot, 1, 1}), NULL));
    leave_to(e, around);
  }
  evaluate(e, call(ir, TYPE_BOOL, "__syncthreads", NULL));
  for (int i = 0; i < list.count; i++) store_part(block, &list.items[i], arrays.items[i], part);
}
