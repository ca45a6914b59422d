#include "compiler/loop/loads.h"

#include "compiler/ir/simplify.h"
#include "compiler/loop/run.h"
#include "runtime/base/text.h"

// if (wanted) target = value, at each point of the target's loops.
typedef struct {
  Levels loops;
  const Expr *target, *value, *wanted;
} Load;

typedef LIST(Load) LoadList;

static const char *register_name(Ir *ir, const Expr *read) {
  return arena_printf(ir->arena, "%s_in", read->as.tensor->name);
}

static const Expr *plan_run(Tile *tile, const Place *place, const Expr *read, const Run *run,
                            LoadList *loads) {
  Ir *ir = tile->ir;
  Local *local = local_of_type(ir, register_name(ir, read), read->as.tensor->type);
  Load load = {.value = run_load(ir, run, &local->type), .wanted = run->wanted};
  load.loops = load.value->needs | load.wanted->needs;
  ExprList subscripts = place_loops(place, load.loops);
  load.target = declare_array(tile->e, local, read->type, subscripts);
  Body *body = tile->e->scope->body;
  body->items[body->count - 1]->zeroed = !is_integer(run->wanted, 1);
  PUSH(ir->arena, *loads, load);
  PUSH(ir->arena, subscripts, run->element);
  return local_element(ir, local, read->type, subscripts);
}

static const Expr *plan_read(Tile *tile, const Place *place, const Expr *read, LoadList *loads) {
  Ir *ir = tile->ir;
  const Expr *raw = rewrite(place->raw, read);
  if (raw->op != OP_LOAD) return raw;
  // Only the axes that the read depends on can take it outside its tensor.
  const Expr *guard = raw->args[1];
  ExprList conjuncts = {0};
  PUSH(ir->arena, conjuncts, place->lanes_inside);
  while (conjuncts.count) {
    const Expr *inside = conjuncts.items[--conjuncts.count];
    for (int i = 0; inside->op == OP_AND && i < 2; i++) PUSH(ir->arena, conjuncts, inside->args[i]);
    if (inside->op != OP_AND && (inside->needs & raw->needs & LANE_MASK))
      guard = both(ir, guard, inside);
  }
  Run run;
  if (!raw->nesting && find_run(ir, read->as.tensor, raw->args[0], guard, &run))
    return plan_run(tile, place, read, &run, loads);

  const Expr *value = placed(place, read);
  Local *local = local_like(ir, register_name(ir, read), value);
  Load load = {value->needs, NULL, value, ir_bool(ir, true)};
  load.target = declare_array(tile->e, local, read->type, place_loops(place, load.loops));
  PUSH(ir->arena, *loads, load);
  return load.target;
}

// Neighbours with the same loops share them.
static void emit_loads(Emitter *e, const Place *place, LoadList loads) {
  Scope *around = e->scope;
  for (int i = 0; i < loads.count; i++) {
    Load load = loads.items[i];
    if (!i || (loads.items[i - 1].loops ^ load.loops) & (SLOT_MASK | LANE_MASK)) {
      leave_to(e, around);
      open_unrolled(e, place_loops(place, load.loops), (ExprList){&load.value, 1, 1});
    }
    Scope *loop = e->scope;
    hoist(e, (ExprList){&load.value, load.value->op == OP_CALL, 1}, 0);
    open_if(e, load.wanted);
    assign(e, load.target, load.value);
    leave_to(e, loop);
  }
  leave_to(e, around);
}

static bool is_unsettled(const Expr *expr, const void *context) {
  const Place *place = context;
  return !is_reduction(expr) && !map_get(&place->raw->done, expr);
}

void load_reads(Tile *tile, Place *place, ExprList roots) {
  ExprList nodes = walk_all(tile->ir->arena, roots.items, roots.count, is_unsettled, place);
  Levels placed_levels = 0;
  for (int level = 0; level <= tile->stage.rows.count; level++)
    if (place->raw->images[level]) placed_levels |= level_bit(level);
  LoadList loads = {0};
  FOR_EACH (node, nodes) {
    const Expr *known = map_get(&place->clamped->done, *node);
    if ((*node)->op != OP_READ || (*node)->needs & ~placed_levels ||
        (known && known->op == OP_LOCAL))
      continue;
    place_settle(place, *node, plan_read(tile, place, *node, &loads));
  }
  emit_loads(tile->e, place, loads);
}
