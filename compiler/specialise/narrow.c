#include "compiler/specialise/narrow.h"

#include "compiler/ir/simplify.h"
#include "compiler/stage/access.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/hazard.h"
#include "runtime/base/text.h"

#include <math.h>

static void add_stage(Arena *arena, StageList *stages, Store store) {
  Stage stage = {0};
  PUSH(arena, stage.stores, store);
  PUSH(arena, *stages, stage);
}

static const Expr *converted(Ir *ir, const Tensor *from, const Expr *const *subscripts, Type type) {
  return simple_cast(ir, type, ir_read(ir, from, subscripts));
}

static Store converting_all(Ir *ir, const Tensor *from, const Tensor *to) {
  ExprList indices = spanning_indices(ir, to);
  return (Store){.target = to,
                 .indices = indices,
                 .subscripts = indices.items,
                 .value = converted(ir, from, indices.items, to->type),
                 .condition = ir_bool(ir, true)};
}

static void widen_whole_target(Compilation *c, const Tensor *update, Store atomic,
                               StageList *stages) {
  const Tensor *wide =
      scratch_tensor(c, update->name, atomic.value->type, update->rank, update->shape);
  atomic.target = updated_scratch(c, wide);
  add_stage(c->arena, stages, converting_all(c->ir, update->previous, wide));
  add_stage(c->arena, stages, atomic);
  add_stage(c->arena, stages, converting_all(c->ir, atomic.target, update));
}

// The update seen as one of whole slices: in `table[ids[t], d] += dy[t, d]`, each point of t picks
// the slice whose key is ids[t], and d runs within it.
typedef struct {
  ExprList picking, within; // the update's indices, parted
  bool is_key[MAX_RANK];    // by dimension
  ExprList key, key_shape;  // the subscripts and the lengths of those dimensions
} Slices;

static Slices find_slices(Arena *arena, const Tensor *update) {
  Slices slices = {0};
  Levels within = 0, picking = update->condition->needs;
  for (int i = 0; i < update->rank; i++) {
    const Expr *index = recoverable_index(update->subscripts[i]);
    if (index) within |= index->uses;
    if (!index) picking |= update->subscripts[i]->needs;
  }
  within &= ~picking;
  FOR_EACH (index, update->indices) {
    ExprList *list = (*index)->uses & within ? &slices.within : &slices.picking;
    PUSH(arena, *list, *index);
  }
  for (int i = 0; i < update->rank; i++) {
    slices.is_key[i] = !(update->subscripts[i]->uses & within);
    if (!slices.is_key[i]) continue;
    PUSH(arena, slices.key, update->subscripts[i]);
    PUSH(arena, slices.key_shape, update->shape[i]);
  }
  return slices;
}

// Either way, each element of the scratch is filled, updated and read back. Slices also pay for
// whole sectors, and for their owners. They never cost much more than the update itself, so they
// serve a target of unknown size.
static bool slices_are_cheaper(Ir *ir, const Tensor *update, const Slices *slices, Type wide) {
  FOR_EACH (index, update->indices)
    if (!is_rectangular(ir->arena, *index)) return false;
  if (slices->picking.count > MAX_RANK || slices->within.count >= MAX_RANK) return false;
  const Expr *elements = tensor_elements(ir, update);
  if (!is_constant(elements)) return true;
  double length = typical_points(ir, slices->within), narrow = type_info[update->type].bytes;
  double slice_bytes = 2 * (fmax(length * narrow, SECTOR_BYTES) + length * type_info[wide].bytes);
  return typical_points(ir, slices->picking) * (slice_bytes + 3 * SECTOR_BYTES) <
         2 * (double)elements->as.value.integer * (narrow + type_info[wide].bytes);
}

// A store at the points that pick slices, of which its expressions use no others.
static Store at_picking_points(Ir *ir, const Slices *slices, Store store) {
  Reindexing to = reindexing_start(ir);
  FOR_EACH (index, slices->picking) reindexing_keep(&to, *index);
  store = store_rewrite(to.rewrite, &store);
  store.indices = to.indices;
  return store;
}

static const Expr *row_major(Ir *ir, ExprList subscripts, ExprList shape, const Expr **count) {
  const Expr *zero = ir_integer(ir, 0), *offset = zero;
  *count = ir_integer(ir, 1);
  for (int i = 0; i < subscripts.count; i++) {
    offset = plus(ir, times(ir, offset, shape.items[i]), subscripts.items[i]);
    *count = times(ir, *count, simple(ir, OP_MAX, shape.items[i], zero));
  }
  return offset;
}

// Appends each index, counted from 0, and its extent.
static void add_box(Ir *ir, ExprList indices, ExprList *subscripts, ExprList *shape) {
  FOR_EACH (index, indices) {
    PUSH(ir->arena, *subscripts, minus(ir, *index, index_low(*index)));
    PUSH(ir->arena, *shape, index_extent(ir, *index));
  }
}

// All the stages must agree on the slices, but two launches may round a float differently. So what
// depends on floats, or is costly, is worked out once and stored.
static const Expr *pinned(Compilation *c, const Tensor *update, const Slices *slices,
                          const Expr *expr, StageList *stages) {
  bool may_vary = expr->nesting;
  ExprList nodes = walk(c->arena, expr), subscripts = {0}, shape = {0};
  FOR_EACH (node, nodes) may_vary |= type_is_float((*node)->type);
  if (!may_vary) return expr;
  add_box(c->ir, slices->picking, &subscripts, &shape);
  Store store = {.target = scratch_tensor(c, JOIN(c->arena, update->name, "_key"), expr->type,
                                          shape.count, shape.items),
                 .subscripts = subscripts.items,
                 .value = expr,
                 .condition = ir_bool(c->ir, true)};
  add_stage(c->arena, stages, at_picking_points(c->ir, slices, store));
  return ir_read(c->ir, store.target, subscripts.items);
}

// Of the points that pick a slice, the one whose number stays in this table owns it. The entries of
// other slices are never used, so the table needs no first value. Gives the read of the owner.
static const Expr *elect_owners(Compilation *c, const Tensor *update, const Slices *slices,
                                const Expr *picks, const Expr *point, StageList *stages) {
  Ir *ir = c->ir;
  Type type = point->range.high <= INT32_MAX ? TYPE_I32 : TYPE_I64;
  const Tensor *owners = scratch_tensor(c, JOIN(c->arena, update->name, "_owner"), type,
                                        slices->key.count, slices->key_shape.items);
  Store store = {.target = owners,
                 .subscripts = slices->key.items,
                 .value = simple_cast(ir, type, point),
                 .condition = both(ir, picks, tensor_holds(ir, owners, slices->key.items)),
                 .may_collide = true};
  add_stage(c->arena, stages, at_picking_points(ir, slices, store));
  return simple_cast(ir, TYPE_I64, ir_read(ir, owners, slices->key.items));
}

// Each point widens its slice into a row of scratch, all update the owner's row, and the owner
// rounds that into the target. Where points outnumber slices, the key names the row.
static void widen_touched_slices(Compilation *c, const Tensor *update, Slices slices, Store atomic,
                                 StageList *stages) {
  Ir *ir = c->ir;
  const Expr *picks = pinned(c, update, &slices, update->condition, stages);
  const Expr **subscripts = COPY_ARRAY(c->arena, update->subscripts, update->rank);
  for (int i = 0, k = 0; i < update->rank; i++)
    if (slices.is_key[i])
      subscripts[i] = slices.key.items[k++] = pinned(c, update, &slices, subscripts[i], stages);
  ExprList points = {0}, extents = {0}, own = {0}, shape = {0};
  add_box(ir, slices.picking, &points, &extents);
  const Expr *point_count, *point = row_major(ir, points, extents, &point_count);
  const Expr *key_count, *key = row_major(ir, slices.key, slices.key_shape, &key_count);
  const Expr *owner = elect_owners(c, update, &slices, picks, point, stages);
  const Expr *are_few = simple(ir, OP_LESS_EQUAL, point_count, key_count);

  PUSH(c->arena, own, simple(ir, OP_SELECT, are_few, point, key));
  PUSH(c->arena, shape, simple(ir, OP_MIN, point_count, key_count));
  add_box(ir, slices.within, &own, &shape);
  const Expr **owners = COPY_ARRAY(c->arena, own.items, own.count);
  owners[0] = simple(ir, OP_SELECT, are_few, owner, key);
  Type type = atomic.value->type;
  const Tensor *wide = scratch_tensor(c, update->name, type, shape.count, shape.items);
  atomic.target = updated_scratch(c, wide);
  atomic.subscripts = owners;
  atomic.condition = both(ir, picks, tensor_holds(ir, update, subscripts));
  const Expr *is_owner = both(ir, atomic.condition, simple(ir, OP_EQUAL, owner, point));
  add_stage(c->arena, stages,
            (Store){.target = wide,
                    .indices = update->indices,
                    .subscripts = own.items,
                    .value = converted(ir, update->previous, subscripts, type),
                    .condition = atomic.condition,
                    .may_collide = true});
  add_stage(c->arena, stages, atomic);
  add_stage(c->arena, stages,
            (Store){.target = update,
                    .indices = update->indices,
                    .subscripts = subscripts,
                    .value = converted(ir, atomic.target, own.items, update->type),
                    .condition = is_owner,
                    .may_collide = true});
}

void add_widened_scatter(Compilation *c, const Tensor *update, Store atomic, StageList *stages) {
  Slices slices = find_slices(c->arena, update);
  if (slices_are_cheaper(c->ir, update, &slices, atomic.value->type))
    widen_touched_slices(c, update, slices, atomic, stages);
  else
    widen_whole_target(c, update, atomic, stages);
}
