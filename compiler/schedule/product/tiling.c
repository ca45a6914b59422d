#include "compiler/schedule/product/tiling.h"

#include "compiler/codegen/values.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

#include <math.h>

enum { MOST_PARTS_OF_A_POINT = 4 };

const Expr *flat_position(Ir *ir, ExprList indices) {
  const Expr *flat = ir_integer(ir, 0);
  FOR_EACH (index, indices)
    flat =
        plus(ir, times(ir, flat, index_extent(ir, *index)), minus(ir, *index, index_low(*index)));
  return flat;
}

TileAxis tile_axis(Ir *ir, ExprList indices, int box) {
  return (TileAxis){indices, point_count(ir, indices.items, indices.count), box};
}

TileAxes flat_tiling(Ir *ir, ExprList indices, int box) {
  TileAxes tiling = {0};
  PUSH(ir->arena, tiling, tile_axis(ir, indices, box));
  return tiling;
}

const Expr *tiling_count(Ir *ir, TileAxes tiling) {
  const Expr *count = ir_integer(ir, 1);
  FOR_EACH (axis, tiling) count = times(ir, count, divided_up(ir, axis->extent, axis->box));
  return count;
}

double typical_length(Ir *ir, const TileAxis *axis) { return typical_points(ir, axis->indices); }

double typical_tile_count(Ir *ir, TileAxes tiling) {
  double count = 1;
  FOR_EACH (axis, tiling) count *= ceil(typical_length(ir, axis) / axis->box);
  return count;
}

const Expr *spot_inside(const Spot *spot, Levels levels) {
  Ir *ir = spot->e->ir;
  const Expr *inside = ir_bool(ir, true);
  FOR_EACH (edge, spot->edges)
    if ((edge->levels & levels) || levels == EVERY_AXIS) inside = both(ir, inside, edge->inside);
  return inside;
}

static const Expr *access_guard(Spot *spot, const Tensor *tensor, const Expr *const *subscripts) {
  Ir *ir = spot->e->ir;
  Levels levels = 0;
  for (int i = 0; i < tensor->rank; i++) levels |= subscripts[i]->uses;
  return both(ir, spot_inside(spot, levels),
              spot_value(spot, tensor_holds(ir, tensor, subscripts)));
}

static const Expr *access_offset(Spot *spot, const Tensor *tensor, const Expr *const *subscripts) {
  return tensor_offset(spot->e->ir, tensor, rewrite_each(spot->at, subscripts, tensor->rank));
}

bool spot_run(Spot *spot, const Tensor *tensor, const Expr *const *subscripts,
              const Expr *condition, Run *run) {
  Ir *ir = spot->e->ir;
  const Expr *guard = both(ir, access_guard(spot, tensor, subscripts), condition);
  return find_run(ir, tensor, access_offset(spot, tensor, subscripts), guard, run);
}

bool spot_piece(Spot *spot, const Expr *read, const Expr *condition, Run *run) {
  Ir *ir = spot->e->ir;
  const Tensor *tensor = read->as.tensor;
  if (spot->lane->range.high > 0)
    return spot_run(spot, tensor, read->args, condition, run) && run->element == spot->lane &&
           run->alignment >= run->width * type_info[tensor->type].bytes && !run->from;
  *run = (Run){.width = 1,
               .address = address_of(ir, tensor, access_offset(spot, tensor, read->args)),
               .wanted = both(ir, access_guard(spot, tensor, read->args), condition)};
  return true;
}

const Expr *piece_of(Ir *ir, const Run *run) {
  const Expr *none = ir_integer(ir, 0), *count = ir_integer(ir, run->width);
  if (run->to) count = simple(ir, OP_MAX, simple(ir, OP_MIN, run->to, count), none);
  return call(ir, TYPE_F32, "tk::Piece", run->address,
              simple(ir, OP_SELECT, run->wanted, count, none), NULL);
}

static const Expr *load_run(Emitter *e, const Expr *read, const Run *run) {
  Ir *ir = e->ir;
  const Tensor *tensor = read->as.tensor;
  Local *local = local_of_type(ir, arena_printf(ir->arena, "%s_in", tensor->name), tensor->type);
  local->type =
      arena_printf(ir->arena, "tk::Pack<%s, %d>", type_info[tensor->type].cuda, run->width);
  const Expr *load = run_call(ir, run, "tk::load", NULL);
  if (is_integer(run->wanted, 1)) {
    add_statement(e,
                  (Statement){STATEMENT_DECLARE, local, .constant = true, .value = emit(e, load)});
  } else {
    add_statement(e, (Statement){STATEMENT_DECLARE, local, .zeroed = true});
    Scope *around = e->scope;
    open_if(e, run->wanted);
    assign(e, local_element(ir, local, read->type, (ExprList){0}), load);
    leave_to(e, around);
  }
  return local_element(ir, local, read->type, (ExprList){(const Expr **)&run->element, 1, 1});
}

// Where each lane reads one part of a point, as of a complex number, the run is of whole points.
static bool run_of_points(Spot *spot, const Expr *read, Run *run) {
  Ir *ir = spot->e->ir;
  const Tensor *tensor = read->as.tensor;
  const Expr *part = read->count ? read->args[read->count - 1] : read, *zero = ir_integer(ir, 0);
  if (!is_constant(part) || tensor->buffer->strides || !spot->lane->range.high) return false;
  const Expr *parts = tensor->shape[read->count - 1];
  if (!is_constant(parts) || parts->range.high > MOST_PARTS_OF_A_POINT) return false;
  const Expr *element = plus(ir, times(ir, spot->lane, parts), part);
  const Expr *start = minus(ir, access_offset(spot, tensor, read->args), element);
  const Expr *guard = access_guard(spot, tensor, read->args);
  const Expr *all =
      ir_index(ir, LANE_LEVELS, zero, times(ir, index_end(spot->lane), parts), "lane");
  if ((start->needs | guard->needs) & spot->lane->uses || is_integer(guard, 0) ||
      !find_run(ir, tensor, plus(ir, start, all), guard, run))
    return false;
  run->element = element;
  return true;
}

static const Expr *load_read(Rewrite *self, const Expr *expr, const Expr *const *args) {
  (void)args;
  if (expr->op != OP_READ) return NULL;
  Spot *spot = self->context;
  const Tensor *tensor = expr->as.tensor;
  Run run;
  // A pair that may be cut short is quicker as two guarded loads.
  if (spot_run(spot, tensor, expr->args, ir_bool(self->ir, true), &run) &&
      (run.width > 2 || !(run.from || run.to)))
    return load_run(spot->e, expr, &run);
  if (!run_of_points(spot, expr, &run))
    return lower_read(self, expr, spot_inside(spot, expr->uses));
  const Expr *key = ir_op(self->ir, OP_AND, run.address, run.wanted);
  if (!map_get(&spot->points, key)) map_put(&spot->points, key, load_run(spot->e, expr, &run));
  const Expr *first = map_get(&spot->points, key);
  return local_element(self->ir, first->as.local, expr->type, (ExprList){&run.element, 1, 1});
}

Spot *spot_start(Emitter *e, int lanes) {
  Ir *ir = e->ir;
  Spot *spot = NEW(ir->arena, Spot);
  const Expr *lane = ir_index(ir, LANE_LEVELS, ir_integer(ir, 0), ir_integer(ir, lanes), "lane");
  *spot = (Spot){e, rewrite_create(ir), .lane = lane, .points.arena = ir->arena};
  spot->at->context = spot;
  spot->at->before = lower_arithmetic_in_hook;
  spot->at->after = load_read;
  return spot;
}

void spot_locate(Spot *spot, TileAxes tiling, const Expr *tile, const Expr *within) {
  Ir *ir = spot->e->ir;
  for (int i = tiling.count - 1; i >= 0; i--) {
    TileAxis axis = tiling.items[i];
    const Expr *count = divided_up(ir, axis.extent, axis.box);
    const Expr *own = i ? simple(ir, OP_MODULO, tile, count) : tile;
    const Expr *flat = plus(ir, scaled(ir, own, axis.box), modulo(ir, within, axis.box));
    unflatten(spot->at, flat, axis.indices.items, axis.indices.count);
    PUSH(ir->arena, spot->edges, (Edge){levels_of(axis.indices), below(ir, flat, axis.extent)});
    tile = simple(ir, OP_FLOOR_DIVIDE, tile, count);
    within = divided(ir, within, axis.box);
  }
}

void open_lanes(Spot *spot, ExprList roots) {
  open_unrolled(spot->e, (ExprList){&spot->lane, 1, 1}, roots);
}

const Expr *lanes_from(const Spot *spot, const Expr *run) {
  Ir *ir = spot->e->ir;
  int64_t lanes = spot->lane->range.high + 1;
  return lanes == 1 ? run : plus(ir, scaled(ir, run, lanes), spot->lane);
}

void assign_lanes(Spot *spot, ExprList targets, ExprList values) {
  Scope *around = spot->e->scope;
  open_lanes(spot, values);
  emit_all(spot->e, values.items, values.count);
  for (int i = 0; i < values.count; i++) assign(spot->e, targets.items[i], values.items[i]);
  leave_to(spot->e, around);
}
