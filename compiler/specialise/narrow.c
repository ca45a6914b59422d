#include "compiler/specialise/narrow.h"

#include "compiler/ir/combiner.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/access.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/hazard.h"
#include "runtime/base/text.h"

#include <math.h>

enum { LONG_SLICE = 64, MOST_PICKS_OF_A_SLICE = 2 }; // the second is a mean, before any condition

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

static bool can_take_slices(Arena *arena, const Tensor *update, const Slices *slices) {
  FOR_EACH (index, update->indices)
    if (!is_rectangular(arena, *index)) return false;
  return slices->picking.count <= MAX_RANK && slices->within.count < MAX_RANK;
}

// Either way, each element of the scratch is filled, updated and read back. Slices also pay for
// whole sectors, and for their owners. They never cost much more than the update itself, so they
// serve a target of unknown size.
static bool slices_are_cheaper(Ir *ir, const Tensor *update, const Slices *slices, Type wide) {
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

// What the stages that work on slices share.
typedef struct {
  Compilation *c;
  const Tensor *update;
  Slices slices;
  const Expr *const *subscripts;
  const Expr *picks, *is_owner; // whether a point picks a slice, and whether it also owns that
  ExprList own, owners;         // the point's element of the scratch, and that of its slice's owner
  const Tensor *wide;
} ScatterWidening;

// The scratch has a row for each point. Where points outnumber slices, the key names the row.
static ScatterWidening start_widening(Compilation *c, const Tensor *update, Slices slices,
                                      Type type, StageList *stages) {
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
  ExprList owners = {COPY_ARRAY(c->arena, own.items, own.count), own.count, own.count};
  owners.items[0] = simple(ir, OP_SELECT, are_few, owner, key);
  const Expr *is_owner = simple(ir, OP_EQUAL, owner, point);
  const Tensor *wide = scratch_tensor(c, update->name, type, shape.count, shape.items);
  return (ScatterWidening){c, update, slices, subscripts, picks, is_owner, own, owners, wide};
}

// At the points that pick a slice, and where `condition` holds too.
static Store store_where(const ScatterWidening *w, const Expr *condition, Store store) {
  Ir *ir = w->c->ir;
  const Expr *inside = tensor_holds(ir, w->update, w->subscripts);
  store.indices = w->update->indices;
  store.condition = both(ir, both(ir, w->picks, inside), condition);
  store.may_collide = true;
  return store;
}

// Each point widens its slice into its row, all update the owner's row, and the owner rounds that
// into the target.
static void widen_touched_slices(const ScatterWidening *w, Store atomic, StageList *stages) {
  Compilation *c = w->c;
  Ir *ir = c->ir;
  const Expr *always = ir_bool(ir, true);
  atomic.target = updated_scratch(c, w->wide);
  atomic.subscripts = w->owners.items;
  Store first = {.target = w->wide,
                 .subscripts = w->own.items,
                 .value = converted(ir, w->update->previous, w->subscripts, w->wide->type)};
  Store last = {.target = w->update,
                .subscripts = w->subscripts,
                .value = converted(ir, atomic.target, w->own.items, w->update->type)};
  add_stage(c->arena, stages, store_where(w, always, first));
  add_stage(c->arena, stages, store_where(w, always, atomic));
  add_stage(c->arena, stages, store_where(w, w->is_owner, last));
}

// Gives the read of whether a second point picks a point's slice. The flags of slices that none
// picks have no value, which a bool must have.
static const Expr *find_shared_slices(const ScatterWidening *w, StageList *stages) {
  Compilation *c = w->c;
  Ir *ir = c->ir;
  ExprList key = w->slices.key;
  const Expr *no = ir_constant(ir, TYPE_I32, (Value){0});
  const Tensor *flags = scratch_tensor(c, JOIN(c->arena, w->update->name, "_shared"), TYPE_U8,
                                       key.count, w->slices.key_shape.items);
  Store store = {.target = flags,
                 .subscripts = key.items,
                 .value = no,
                 .condition = both(ir, w->picks, tensor_holds(ir, flags, key.items)),
                 .may_collide = true};
  Stage *electing = &stages->items[stages->count - 1];
  PUSH(c->arena, electing->stores, at_picking_points(ir, &w->slices, store));
  store.target = updated_scratch(c, flags);
  store.value = ir_constant(ir, TYPE_I32, (Value){.integer = 1});
  store.condition = both(ir, store.condition, simple(ir, OP_NOT, w->is_owner));
  add_stage(c->arena, stages, at_picking_points(ir, &w->slices, store));
  return simple(ir, OP_NOT_EQUAL, ir_read(ir, store.target, key.items), no);
}

// Only the points that own nothing use atomics, and an owner adds its own term as it rounds. So a
// slice that one point picks, as each does in a permutation, never goes through the scratch.
static void widen_shared_slices(const ScatterWidening *w, Store atomic, StageList *stages) {
  Compilation *c = w->c;
  Ir *ir = c->ir;
  Type type = w->wide->type;
  const Expr *is_shared = find_shared_slices(w, stages);
  const Expr *merges = both(ir, w->is_owner, is_shared);
  const Expr *nothing = identity_of(ir, atomic.combine, type);
  atomic.target = updated_scratch(c, w->wide);
  atomic.subscripts = w->owners.items;

  // A load is made on both sides of a choice. So the other points all read one row, which caches
  // hold.
  const Expr **row = COPY_ARRAY(c->arena, w->own.items, w->own.count);
  row[0] = simple(ir, OP_SELECT, merges, row[0], ir_integer(ir, 0));
  const Expr *old = simple_cast(ir, type, w->update->previous->value);
  Op step = combiner_of(atomic.combine)->step;
  const Expr *alone = simple(ir, step, old, atomic.value);
  const Expr *total = simple(ir, step, alone, ir_read(ir, atomic.target, row));
  Store first = {.target = w->wide, .subscripts = w->own.items, .value = nothing};
  Store last = {
      .target = w->update,
      .subscripts = w->subscripts,
      .value = simple_cast(ir, w->update->type, simple(ir, OP_SELECT, is_shared, total, alone))};
  add_stage(c->arena, stages, store_where(w, merges, first));
  add_stage(c->arena, stages, store_where(w, simple(ir, OP_NOT, w->is_owner), atomic));
  add_stage(c->arena, stages, store_where(w, w->is_owner, last));
}

// An owner works out its term in the launch that writes the target, so the term must be cheap, and
// nothing may read the target: it starts as a constant, as a gradient does.
static bool may_be_picked_once(Ir *ir, const Tensor *update, const Slices *slices) {
  const Tensor *start = update->previous;
  if (start->kind == TENSOR_UPDATED || !start->value || !is_constant(start->value)) return false;
  double keys = 1;
  FOR_EACH (extent, slices->key_shape) keys *= typical_value(ir, *extent);
  ExprList nodes = walk(ir->arena, update->value);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ && (*node)->as.tensor->buffer == update->buffer) return false;
  return !update->value->nesting && typical_points(ir, slices->within) >= LONG_SLICE &&
         typical_points(ir, slices->picking) <= MOST_PICKS_OF_A_SLICE * keys;
}

void add_widened_scatter(Compilation *c, const Tensor *update, Store atomic, StageList *stages) {
  Slices slices = find_slices(c->arena, update);
  Type type = atomic.value->type;
  bool has_slices = can_take_slices(c->arena, update, &slices);
  bool is_sparse = has_slices && may_be_picked_once(c->ir, update, &slices);
  if (!is_sparse && !(has_slices && slices_are_cheaper(c->ir, update, &slices, type))) {
    widen_whole_target(c, update, atomic, stages);
    return;
  }
  ScatterWidening widening = start_widening(c, update, slices, type, stages);
  (is_sparse ? widen_shared_slices : widen_touched_slices)(&widening, atomic, stages);
}
