#include "compiler/codegen/stores.h"

#include "compiler/codegen/accumulator.h"
#include "compiler/codegen/rare.h"
#include "compiler/codegen/run.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/exact.h"
#include "runtime/base/text.h"

// An output at a place. If its lanes lie side by side, they are gathered and stored together.
typedef struct {
  Output output;
  const Expr *offset, *value, *condition;
  bool gathered;
  Run run;
  Local *lanes;
} Write;

static Write place_write(Rewrite *at, Output output) {
  const Store *store = output.store;
  const Expr *value = rewrite(at, store->value); // the store itself rounds to 16 bits
  return (Write){output, rewrite(at, output.offset),
                 store->target ? before_rounding(value, store->target->type) : value,
                 rewrite(at, store->condition), .gathered = false};
}

static void write_element(Tile *tile, const Write *write) {
  Emitter *e = tile->e;
  Ir *ir = e->ir;
  const Store *store = write->output.store;
  const Expr *holder = write->output.holder, *value = write->value;
  bool combines = tile->layout->combines_updates;
  Scope *around = e->scope;
  open_if(e, write->condition);
  if (store->mode == STORE_SET) {
    const Expr *args[] = {write->offset, ir_bool(ir, true)};
    assign(e, ir_node(ir, OP_LOAD, value->type, (Payload){.tensor = store->target}, 2, args),
           value);
  } else if (store->mode == STORE_TOTAL) {
    accumulator_step(e, &(Accumulator){store->combine, holder, {0}, NULL}, value, NULL);
  } else if (store->mode == STORE_FAULT) {
    add_statement(e, (Statement){STATEMENT_REPORT, .value = emit(e, value)});
  } else if (holder) {
    evaluate(e, call(ir, TYPE_BOOL, combines ? ".add<true>" : ".add", holder, write->offset, value,
                     NULL));
  } else {
    evaluate(e, call(ir, TYPE_BOOL, combines ? "tk::combined_atomic" : "tk::atomic",
                     address_of(ir, store->target, write->offset), value,
                     combiner_functor(ir, store->combine), NULL));
  }
  leave_to(e, around);
}

static int placed_index_count(const Tile *tile, const Place *place) {
  return tile->stage.rows.count + (place->raw->images[tile->stage.rows.count] != NULL);
}

// Ragged indices past the column are loops of one thread.
static void write_in_loops(Tile *tile, const Place *place, Output output) {
  Emitter *e = tile->e;
  Rewrite *at = arena_copy(e->ir->arena, place->clamped, sizeof *at);
  at->done = (ExprMap){.arena = e->ir->arena};
  at->outer = place->clamped;
  Scope *around = e->scope;
  int free_level = e->free_level;
  for (int i = placed_index_count(tile, place); i < output.store->indices.count; i++) {
    const Expr *old = output.store->indices.items[i];
    at->bound |= old->uses;
    at->images[i] = ir_index(e->ir, e->free_level, rewrite(at, index_low(old)),
                             rewrite(at, index_end(old)), old->name);
    open_loop(e, at->images[i], false);
    e->free_level++;
  }
  Write write = place_write(at, output);
  write_element(tile, &write);
  e->free_level = free_level;
  leave_to(e, around);
}

static bool can_gather(const Tile *tile, const Output *output) {
  const Store *store = output->store;
  if (store->mode == STORE_SET) return true;
  return store->mode == STORE_ATOMIC && store->combine == OP_SUM && !output->holder &&
         store->target->type == TYPE_F32 && target_has(&tile->c->facts->target, HAS_VECTOR_ATOMICS);
}

static void try_to_gather(Tile *tile, const Place *place, Write *write) {
  Ir *ir = tile->ir;
  const Store *store = write->output.store;
  if (!can_gather(tile, &write->output)) return;
  const Expr *offset = rewrite(place->raw, write->output.offset);
  const Expr *guard = both(ir, place->lanes_inside, rewrite(place->raw, store->condition));
  Run *run = &write->run;
  if (offset->nesting || guard->nesting || !find_run(ir, store->target, offset, guard, run)) return;
  int lanes = 1;
  ExprList loops = place_loops(place, run->lanes);
  FOR_EACH (loop, loops) lanes *= (int)(*loop)->range.high + 1;
  if (lanes != run->width) return;
  write->gathered = true;
  write->lanes = local_of_type(ir, arena_printf(ir->arena, "%s_out", store->target->name),
                               type_info[store->target->type].computed);
}

static void declare_lanes(Emitter *e, const Place *place, const Write *write) {
  ExprList shape = place_loops(place, LANE_MASK & ~write->run.lanes);
  PUSH(e->ir->arena, shape,
       ir_index(e->ir, 0, ir_integer(e->ir, 0), ir_integer(e->ir, write->run.width), NULL));
  declare_array(e, write->lanes, write->value->type, shape);
}

static void store_lanes(Emitter *e, const Place *place, const Write *write) {
  ExprList others = place_loops(place, LANE_MASK & ~write->run.lanes);
  Scope *around = e->scope;
  open_unrolled(e, others, (ExprList){0});
  open_if(e, write->run.wanted);
  const Expr *values = local_element(e->ir, write->lanes, write->value->type, others);
  evaluate(e, write->output.store->mode == STORE_SET
                  ? run_store(e->ir, &write->run, values)
                  : run_call(e->ir, &write->run, "tk::atomic_add", values));
  leave_to(e, around);
}

static void emit_lane(Tile *tile, const Place *place, Write *writes, int count) {
  Emitter *e = tile->e;
  const Expr **values = NEW_ARRAY(e->ir->arena, const Expr *, count);
  for (int i = 0; i < count; i++) values[i] = writes[i].value;
  emit_all(e, values, count);
  bool masked = false;
  for (int i = 0; i < count; i++) {
    Write *write = &writes[i];
    write->value = values[i];
    if (!write->gathered) continue;
    ExprList subscripts = place_loops(place, LANE_MASK & ~write->run.lanes);
    PUSH(e->ir->arena, subscripts, write->run.element);
    assign(e, local_element(e->ir, write->lanes, write->value->type, subscripts), write->value);
  }
  for (int i = 0; i < count; i++) {
    if (writes[i].gathered) continue;
    if (!masked) open_if(e, place->lanes_inside);
    masked = true;
    write_element(tile, &writes[i]);
  }
}

static void emit_vector(Tile *tile, const Place *place, const Write *given, int count) {
  Emitter *e = tile->e;
  Write *writes = COPY_ARRAY(e->ir->arena, given, count);
  ExprList roots = {0};
  for (int i = 0; i < count; i++) PUSH(e->ir->arena, roots, writes[i].value);
  open_unrolled(e, place_loops(place, LANE_MASK), roots);
  emit_lane(tile, place, writes, count);
}

// Most vectors take no side of a choice that is seldom taken, and get code without it.
static bool emit_usual_apart(Tile *tile, const Place *place, const Write *writes, int count) {
  Emitter *e = tile->e;
  ExprList values = {0};
  for (int i = 0; i < count; i++) {
    if (!writes[i].gathered) return false;
    PUSH(e->ir->arena, values, writes[i].value);
  }
  const Expr *is_usual = without_rare_choices(e->ir, values, place_loops(place, LANE_MASK));
  if (!is_usual) return false;
  Write *usual = COPY_ARRAY(e->ir->arena, writes, count);
  for (int i = 0; i < count; i++) usual[i].value = values.items[i];
  is_usual = declare_constant(e, "is_usual", is_usual);
  Scope *around = e->scope;
  open_if(e, is_usual);
  emit_vector(tile, place, usual, count);
  leave_to(e, around);
  open_if(e, simple(e->ir, OP_NOT, is_usual));
  evaluate(e, call(e->ir, TYPE_BOOL, "tk::keep_branch", NULL));
  emit_vector(tile, place, writes, count);
  leave_to(e, around);
  return true;
}

void emit_stores(Tile *tile, const Place *place, OutputList outputs) {
  Emitter *e = tile->e;
  Arena *arena = e->ir->arena;
  LIST(Write) writes = {0};
  OutputList looped = {0};
  ExprList roots = {0};
  FOR_EACH (output, outputs) {
    if (output->store->indices.count > placed_index_count(tile, place)) {
      PUSH(arena, looped, *output);
      continue;
    }
    Write write = place_write(place->clamped, *output);
    try_to_gather(tile, place, &write);
    PUSH(arena, writes, write);
    PUSH(arena, roots, write.value);
    if (write.offset && !write.gathered) PUSH(arena, roots, write.offset);
  }

  Scope *around = e->scope;
  open_unrolled(e, place_loops(place, SLOT_MASK), roots);
  open_if(e, place->slots_inside);
  Scope *slot = e->scope;
  hoist(e, roots, LANE_MASK);
  FOR_EACH (write, writes)
    if (write->gathered) declare_lanes(e, place, write);
  if (looped.count || !emit_usual_apart(tile, place, writes.items, writes.count)) {
    open_unrolled(e, place_loops(place, LANE_MASK), roots);
    Scope *lane = e->scope;
    emit_lane(tile, place, writes.items, writes.count);
    leave_to(e, lane);
    if (looped.count) open_if(e, place->lanes_inside);
    FOR_EACH (output, looped) write_in_loops(tile, place, *output);
  }
  leave_to(e, slot);
  FOR_EACH (write, writes)
    if (write->gathered) store_lanes(e, place, write);
  leave_to(e, around);
}
