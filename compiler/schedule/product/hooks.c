#include "compiler/schedule/product/hooks.h"

#include "compiler/codegen/accumulator.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/product/format.h"
#include "compiler/schedule/product/operand.h"
#include "compiler/schedule/product/segment_epilogue.h"
#include "compiler/schedule/product/segments.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

#include <math.h>
#include <string.h>

enum { MOST_UNROLLED_INSTRUCTIONS = 1024, MOST_HOOKS = 9 };

// Either kind of subtotal takes 1024 roundings, since the tensor cores round four times in a step.
enum { SUBTOTAL_TERMS = 1024, TENSOR_CORE_SUBTOTAL_STEPS = 256 };

Tiled *tiled_start(const Product *p, int rows, int columns, int depth) {
  Ir *ir = p->ir;
  Tiled *t = NEW(ir->arena, Tiled);
  *t = (Tiled){p,
               flat_tiling(ir, p->batch, 1),
               flat_tiling(ir, p->depth, depth),
               .sides = {flat_tiling(ir, p->sides[LEFT].indices, rows),
                         flat_tiling(ir, p->sides[RIGHT].indices, columns)},
               .state = type_info[p->terms.items[0]->type].cuda,
               .shape = {.arena = ir->arena}};
  t->e = emitter_start(ir, &t->function.body, TILE_LEVELS);
  const Stage *stage = p->segment ? p->segments->stage : p->stage;
  FOR_EACH (store, stage->stores)
    if (store->target) PUSH(ir->arena, t->function.written, store->target->buffer);
  return t;
}

int tile_length(TileAxes tiling) {
  int length = 1;
  FOR_EACH (axis, tiling) length *= axis->box;
  return length;
}

const Expr *tile_total(const Tiled *t) {
  Ir *ir = t->p->ir;
  const Expr *total = tiling_count(ir, t->batch);
  for (int side = 0; side < SIDES; side++) {
    const Expr *count = divided_up(ir, tiling_count(ir, t->sides[side]), t->spare_tiles[side] + 1);
    total = times(ir, total, count);
  }
  return total;
}

const Expr *counter(Ir *ir, const char *name, const Expr *count) {
  const Expr *end = ir_integer(ir, larger(smaller(count->range.high, INT32_MAX), 1));
  return parameter(ir, name, ir_index(ir, 0, ir_integer(ir, 0), end, name));
}

const Expr *tile_parameter(const Tiled *t, const char *name, int side) {
  Ir *ir = t->p->ir;
  int together = t->spare_tiles[side] + 1;
  const Expr *clusters = divided_up(ir, tiling_count(ir, t->sides[side]), together);
  return counter(ir, name, scaled(ir, clusters, together));
}

const Expr *typed_parameter(Ir *ir, const char *name, const char *type) {
  Local *local = local_of_type(ir, name, TYPE_U32);
  local->type = type;
  return local_element(ir, local, TYPE_U32, (ExprList){0});
}

const Expr *array_parameter(Ir *ir, const char *name, Type type, const char *element, int lanes) {
  Local *local = local_of_type(ir, name, type);
  local->type = lanes ? arena_printf(ir->arena, "tk::Lanes<%s, %d> *", element, lanes)
                      : arena_printf(ir->arena, "%s *", element);
  return local_element(ir, local, type, (ExprList){0});
}

const Expr *array_item(Ir *ir, const Expr *array, int i, const Expr *lane) {
  const Expr *subscripts[] = {ir_integer(ir, i), lane};
  return local_element(ir, array->as.local, array->type, (ExprList){subscripts, lane ? 2 : 1, 2});
}

static const Expr *store_guard(Spot *spot, const Store *store) {
  return both(spot->e->ir, spot_inside(spot, EVERY_AXIS), spot_value(spot, store->condition));
}

void store_element(Spot *spot, const Store *store, const Expr *value) {
  Emitter *e = spot->e;
  const Tensor *target = store->target;
  const Expr *const *subscripts = rewrite_each(spot->at, store->subscripts, target->rank);
  const Expr *parts[] = {tensor_offset(e->ir, target, subscripts), ir_bool(e->ir, true)};
  Scope *around = e->scope;
  open_if(e, store_guard(spot, store));
  assign(e, ir_node(e->ir, OP_LOAD, value->type, (Payload){.tensor = target}, 2, parts), value);
  leave_to(e, around);
}

// `element` is of an array over the lanes.
static void store_lanes(Spot *spot, const Store *store, const Expr *element) {
  Emitter *e = spot->e;
  Scope *around = e->scope;
  const Expr *guard = store_guard(spot, store);
  Run run;
  if (store->target && spot_run(spot, store->target, store->subscripts, guard, &run) &&
      run.element == spot->lane) {
    const Expr *array = local_element(e->ir, element->as.local, element->type, (ExprList){0});
    open_if(e, run.wanted);
    evaluate(e, run_call(e->ir, &run, "tk::store", array));
  } else {
    open_lanes(spot, (ExprList){0});
    if (store->target) {
      store_element(spot, store, element);
    } else {
      open_if(e, guard);
      add_statement(e, (Statement){STATEMENT_REPORT, .value = emit(e, element)});
    }
  }
  leave_to(e, around);
}

static int position_in(const StoreList *list, const Store *store) {
  for (int i = 0; list && i < list->count; i++)
    if (list->items[i] == store) return i;
  return -1;
}

// How many stores from `first` fill a short last axis of one target, as those of a complex number's
// parts do; or 0.
static int interleaved_parts(const Stage *stage, const Store *first, const StoreList *handed_back) {
  const Tensor *target = first->target;
  int last = target ? target->rank - 1 : -1;
  if (last < 0 || !is_constant(target->shape[last]) ||
      !range_within(target->shape[last]->range, 2,
                    stage->stores.items + stage->stores.count - first))
    return 0;
  int parts = (int)target->shape[last]->range.low;
  for (const Store *store = first; store < first + parts; store++)
    if (store->target != target || store->condition != first->condition ||
        position_in(handed_back, store) >= 0 ||
        !is_integer(store->subscripts[last], store - first) ||
        memcmp(store->subscripts, first->subscripts, (size_t)last * sizeof *first->subscripts) != 0)
      return 0;
  return parts;
}

// Stores the lanes of all those parts as one run. False if they make none.
static bool store_interleaved(Spot *spot, const Store *first, ExprList elements) {
  Emitter *e = spot->e;
  Ir *ir = e->ir;
  const Tensor *target = first->target;
  const Expr *part =
      ir_index(ir, LANE_LEVELS + 1, ir_integer(ir, 0), ir_integer(ir, elements.count), "part");
  const Expr **subscripts = COPY_ARRAY(ir->arena, first->subscripts, target->rank);
  subscripts[target->rank - 1] = part;
  const Expr *start = scaled(ir, spot->lane, elements.count);
  Run run;
  if (!spot_run(spot, target, subscripts, store_guard(spot, first), &run) ||
      run.element != plus(ir, start, part))
    return false;
  Type type = elements.items[0]->type;
  Local *array = local_of_type(ir, JOIN(ir->arena, target->name, "_run"), type);
  Statement *declaration = add_statement(e, (Statement){STATEMENT_DECLARE, .local = array});
  PUSH(ir->arena, declaration->extents, run.width);
  Scope *around = e->scope;
  open_lanes(spot, (ExprList){0});
  for (int i = 0; i < elements.count; i++) {
    const Expr *at = shifted(ir, start, i);
    assign(e, local_element(ir, array, type, (ExprList){&at, 1, 1}), elements.items[i]);
  }
  leave_to(e, around);
  open_if(e, run.wanted);
  evaluate(e, run_call(ir, &run, "tk::store", local_element(ir, array, type, (ExprList){0})));
  leave_to(e, around);
  return true;
}

// All the values are worked out before the first store, which may overwrite what they read.
static void gather_fault(Spot *spot, const Store *store, const Expr *element, const Expr *fault) {
  Ir *ir = spot->e->ir;
  Scope *around = spot->e->scope;
  const Expr *guard = store_guard(spot, store);
  const Expr *own =
      simple(ir, OP_SELECT, guard, element, ir_constant(ir, element->type, (Value){0}));
  open_lanes(spot, (ExprList){0});
  assign(spot->e, fault, ir_op(ir, OP_MAX, fault, own));
  leave_to(spot->e, around);
}

// Bounds errors are reported at once, unless there is a `fault` to gather them in.
static void emit_results(Spot *spot, const Stage *stage, const StoreList *handed_back,
                         const Expr *out, const Expr *fault) {
  Emitter *e = spot->e;
  Ir *ir = e->ir;
  ExprList targets = {0}, values = {0};
  FOR_EACH (store, stage->stores) {
    const Tensor *target = store->target;
    const Expr *value = before_rounding(store->value, target ? target->type : TYPE_I32);
    PUSH(ir->arena, values, spot_value(spot, value));
    spot_value(spot, store->condition);
    if (target) rewrite_each(spot->at, store->subscripts, target->rank);
    int position = position_in(handed_back, store);
    const char *name = arena_printf(ir->arena, "%s_out", target ? target->name : "fault");
    PUSH(ir->arena, targets,
         position >= 0 ? array_item(ir, out, position, spot->lane)
                       : declare_array(e, local_of_type(ir, name, value->type), value->type,
                                       (ExprList){&spot->lane, 1, 1}));
  }
  assign_lanes(spot, targets, values);
  for (int i = 0; i < stage->stores.count; i++) {
    const Store *store = &stage->stores.items[i];
    int parts = interleaved_parts(stage, store, handed_back);
    if (parts && store_interleaved(spot, store, list_slice(targets, i, i + parts)))
      i += parts - 1;
    else if (!store->target && fault)
      gather_fault(spot, store, targets.items[i], fault);
    else if (position_in(handed_back, store) < 0)
      store_lanes(spot, store, targets.items[i]);
  }
}

void store_at_spot(Spot *spot, const Stage *stage) { emit_results(spot, stage, NULL, NULL, NULL); }

Point point_parameters(const Tiled *t, const char *column_name, int lanes) {
  Ir *ir = t->p->ir;
  return (Point){counter(ir, "batch", tiling_count(ir, t->batch)),
                 tile_parameter(t, "row_tile", LEFT), tile_parameter(t, "column_tile", RIGHT),
                 counter(ir, "row", ir_integer(ir, tile_length(t->sides[LEFT]))),
                 counter(ir, column_name, ir_integer(ir, tile_length(t->sides[RIGHT]) / lanes))};
}

Spot *spot_at(Tiled *t, Point at, int lanes) {
  Spot *spot = spot_start(&t->e, lanes);
  spot_locate(spot, t->batch, at.batch, ir_integer(t->p->ir, 0));
  spot_locate(spot, t->sides[LEFT], at.row_tile, at.row);
  spot_locate(spot, t->sides[RIGHT], at.column_tile, lanes_from(spot, at.column));
  return spot;
}

// A branch in the epilogue would make each of a thread's loads wait for the one before. So where
// there may be bounds errors, they are reported at the end, and reads do not depend on them.
static void declare_fault(Tiled *t) {
  Ir *ir = t->p->ir;
  FOR_EACH (store, t->p->stage->stores) {
    if (store->target || t->fault) continue;
    Local *local = local_of_type(ir, "fault", store->value->type);
    add_statement(&t->e, (Statement){STATEMENT_DECLARE, local, .zeroed = true});
    t->fault = local_element(ir, local, store->value->type, (ExprList){0});
  }
}

static void read_ahead(Spot *spot, const Expr *read) {
  Ir *ir = spot->e->ir;
  const Expr *value = spot_value(spot, read);
  Local *local = local_of_type(ir, JOIN(ir->arena, read->as.tensor->name, "_in"), read->type);
  const Expr *element = declare_array(spot->e, local, read->type, (ExprList){&spot->lane, 1, 1});
  assign_lanes(spot, (ExprList){&element, 1, 1}, (ExprList){&value, 1, 1});
  rewrite_as(spot->at, read, element);
}

const Expr *emit_epilogue(Tiled *t, int lanes, const StoreList *handed_back) {
  const Product *p = t->p;
  if (p->segment) return emit_segment_epilogue(t);
  Ir *ir = p->ir;
  Point at = point_parameters(t, lanes == 2 ? "pair" : lanes == 4 ? "four" : "eight", lanes);
  const Expr *sums = array_parameter(ir, "sums", p->terms.items[0]->type, t->state, lanes);
  const Expr *out = handed_back ? array_parameter(ir, "out", TYPE_F32, "float", lanes) : NULL;
  declare_fault(t);
  Scope *around = t->e.scope;
  const Expr *hook = open_lambda(&t->e, "epilogue", at.batch, at.row_tile, at.column_tile, at.row,
                                 at.column, sums, out, NULL);
  Spot *spot = spot_at(t, at, lanes);
  for (int i = 0; i < p->reductions.count; i++) {
    const Expr *reduction = p->reductions.items[i];
    Accumulator sum = {reduction->op, array_item(ir, sums, i, spot->lane), {0}, NULL};
    const Expr *result = accumulator_result(ir, &sum);
    rewrite_as(spot->at, reduction, result);
  }
  if (t->patched_read)
    rewrite_as(spot->at, t->patched_read, array_item(ir, sums, p->reductions.count, spot->lane));
  ExprList reads = t->fault ? epilogue_reads(p) : (ExprList){0};
  FOR_EACH (read, reads)
    if (*read != t->patched_read) read_ahead(spot, *read);
  t->e.avoids_branches = suits_tensor_cores(p);
  emit_results(spot, p->stage, handed_back, out, t->fault);
  t->e.avoids_branches = false;
  leave_to(&t->e, around);
  return hook;
}

const Expr *withdraw_hook(Tiled *t) {
  t->function.body.count--;
  return NULL;
}

bool needs_rolled_epilogue(const Product *p, int points) {
  Arena *arena = p->ir->arena;
  return points * arithmetic_cost(arena, stage_roots(arena, p->stage)) > MOST_UNROLLED_INSTRUCTIONS;
}

SkeletonShape side_shape(const Tiled *t, int side, int length, bool along_side) {
  SkeletonShape shape = {.arena = t->shape.arena};
  if (suits_tensor_cores(t->p)) shape_type(&shape, "Element", side_format(t->p, side));
  shape_int(&shape, "length", length);
  shape_int(&shape, "count", t->p->sides[side].operands.count);
  shape_bool(&shape, "along_rows", along_side);
  return shape;
}

// How often the skeleton moves its sums aside, so that a vast depth does not make them drift; or 0.
static int subtotal_steps(const Tiled *t) {
  const Product *p = t->p;
  if (p->reductions.items[0]->op != OP_SUM || p->terms.items[0]->type != TYPE_F32 ||
      point_count(p->ir, p->depth.items, p->depth.count)->range.high <= LONGEST_UNBROKEN_SUM)
    return 0;
  return suits_tensor_cores(p) ? TENSOR_CORE_SUBTOTAL_STEPS
                               : SUBTOTAL_TERMS / tile_length(t->depth);
}

Function call_skeleton(Tiled *t, const char *skeleton, const Expr *const *hooks, int count) {
  Ir *ir = t->p->ir;
  const Expr *args[3 + MOST_HOOKS] = {tiling_count(ir, t->batch), tiling_count(ir, t->sides[LEFT]),
                                      tiling_count(ir, t->sides[RIGHT])};
  for (int i = 0; i < count; i++) args[3 + i] = hooks[i];
  if (suits_tensor_cores(t->p)) {
    shape_type(&t->shape, "Sum", t->p->terms.items[0]->type);
    shape_int(&t->shape, "segment", t->p->segment);
  }
  shape_int(&t->shape, "subtotal_steps", subtotal_steps(t));
  Payload run = {.function =
                     arena_printf(ir->arena, "%s::run", instantiate(&t->e, skeleton, t->shape))};
  emit_all(&t->e, args, 3 + count);
  add_statement(&t->e, (Statement){STATEMENT_EVALUATE,
                                   .value = ir_node(ir, OP_CALL, TYPE_BOOL, run, 3 + count, args)});
  if (t->fault) add_statement(&t->e, (Statement){STATEMENT_REPORT, .value = t->fault});
  return t->function;
}

double idle_factor(double threads) { return fmax(1, sqrt(256 / threads)); }

int nth_cheapest(double *costs, int count, int rank) {
  int best = 0;
  for (; rank >= 0; rank--) {
    for (int i = 0; i < count; i++)
      if (costs[i] < costs[best]) best = i;
    costs[best] = INFINITY;
  }
  return best;
}

const char *describe_terms(const Product *p) {
  const char *format = describe_format(p);
  if (p->addend) return JOIN(p->ir->arena, format, ", two sums in one loop");
  return p->terms.count > 1 ? arena_printf(p->ir->arena, "%s, %d as one", format, p->terms.count)
                            : format;
}
