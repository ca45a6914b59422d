#include "compiler/codegen/loads.h"

#include "compiler/codegen/draws.h"
#include "compiler/codegen/run.h"
#include "compiler/codegen/window.h"
#include "compiler/ir/simplify.h"
#include "runtime/base/text.h"

enum { MOST_WINDOWS = 64, LONGEST_LANE_STEP = 4 };

// if (wanted) target = value, at each point of the target's loops.
typedef struct {
  Levels loops;
  const Expr *target, *value, *wanted;
} Load;

typedef LIST(Load) LoadList;

static const char *register_name(Ir *ir, const Expr *read) {
  return arena_printf(ir->arena, "%s_in", read->as.tensor->name);
}

// Declares `local` to take the load, and gives it.
static const Expr *plan_pack(Tile *tile, const Place *place, Local *local, Load load,
                             LoadList *loads) {
  load.loops = load.value->needs | load.wanted->needs;
  load.target = declare_array(tile->e, local, TYPE_BOOL, place_loops(place, load.loops));
  Body *body = tile->e->scope->body;
  body->items[body->count - 1]->zeroed = !is_integer(load.wanted, 1);
  PUSH(tile->ir->arena, *loads, load);
  return load.target;
}

static const Expr *pack_element(Ir *ir, const Expr *pack, Type type, const Expr *element) {
  ExprList subscripts = {0};
  for (int i = 0; i < pack->count; i++) PUSH(ir->arena, subscripts, pack->args[i]);
  PUSH(ir->arena, subscripts, element);
  return local_element(ir, pack->as.local, type, subscripts);
}

static const Expr *plan_run(Tile *tile, const Place *place, const Expr *read, const Run *run,
                            LoadList *loads) {
  Ir *ir = tile->ir;
  Local *local = local_of_type(ir, register_name(ir, read), read->as.tensor->type);
  bool eagerly = tile->layout->loads_eagerly && read == tile->peeled;
  Load load = {.value = run_load(ir, run, eagerly, &local->type), .wanted = run->wanted};
  return pack_element(ir, plan_pack(tile, place, local, load, loads), read->type, run->element);
}

// A piece outside the tensor is taken from inside it, so the read's own guard applies afterwards.
static const Expr *plan_windowed(Tile *tile, const Place *place, const Expr *read, Window *window,
                                 LoadList *loads) {
  Ir *ir = tile->ir;
  if (!window->holder) {
    Local *local = local_of_type(ir, register_name(ir, read), read->as.tensor->type);
    Load load = {.value = window_load(ir, window, &local->type),
                 .wanted = window->may_overhang
                               ? below(ir, ir_integer(ir, 0), tensor_elements(ir, window->tensor))
                               : ir_bool(ir, true)};
    window->holder = plan_pack(tile, place, local, load, loads);
  }
  const Expr *raw = rewrite(place->raw, read);
  return simple(ir, OP_SELECT, raw->args[1],
                pack_element(ir, window->holder, read->type, window_element(ir, window, raw)),
                ir_constant(ir, read->type, (Value){0}));
}

// Only the axes that the load depends on can take it outside its tensor.
static const Expr *guard_of(Ir *ir, const Place *place, const Expr *raw) {
  const Expr *guard = raw->args[1];
  ExprList conjuncts = {0};
  PUSH(ir->arena, conjuncts, place->lanes_inside);
  while (conjuncts.count) {
    const Expr *inside = conjuncts.items[--conjuncts.count];
    for (int i = 0; inside->op == OP_AND && i < 2; i++) PUSH(ir->arena, conjuncts, inside->args[i]);
    if (inside->op != OP_AND && (inside->needs & raw->needs & LANE_MASK))
      guard = both(ir, guard, inside);
  }
  return guard;
}

static const Expr *plan_read(Tile *tile, const Place *place, const Expr *read, LoadList *loads) {
  Ir *ir = tile->ir;
  const Expr *raw = rewrite(place->raw, read);
  if (raw->op != OP_LOAD) return raw;
  const Expr *guard = guard_of(ir, place, raw);
  Run run;
  if (!raw->nesting && find_run(ir, read->as.tensor, raw->args[0], guard, &run)) {
    if (is_integer(raw->args[1], 1)) let_run_overhang(ir, &run);
    return plan_run(tile, place, read, &run, loads);
  }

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

// A gather cannot be placed until the reads in its subscripts have been.
static bool reads_data(Arena *arena, const Expr *read) {
  ExprList nodes = walk_all(arena, read->args, read->count, outside_reductions, NULL);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ || is_reduction(*node)) return true;
  return false;
}

// Where a thread takes all the elements of each point, its points may lie that far apart.
static int longest_lane_step(const Layout *layout) {
  if (layout->axis_count < 2) return LONGEST_LANE_STEP;
  Axis last = layout->rows[layout->axis_count - 1];
  return last.threads == 1 && last.vector > LONGEST_LANE_STEP ? last.vector : LONGEST_LANE_STEP;
}

// The roots, and the terms of their inner reductions. A ragged row's subscripts are often read only
// there, and would otherwise be loaded one after another.
static ExprList with_inner_terms(const Tile *tile, const Place *place, ExprList roots) {
  Arena *arena = tile->ir->arena;
  ExprList nodes = walk_all(arena, roots.items, roots.count, is_unsettled, place);
  ExprList all = {0};
  FOR_EACH (root, roots) PUSH(arena, all, *root);
  FOR_EACH (node, nodes)
    if (is_reduction(*node) && reduction_index(*node)->as.number > tile->stage.rows.count)
      PUSH(arena, all, reduction_body(*node));
  return all;
}

void load_reads(Tile *tile, Place *place, ExprList roots) {
  Ir *ir = tile->ir;
  if (tile->layout->team > 1) roots = with_inner_terms(tile, place, roots);
  ExprList nodes = walk_all(tile->ir->arena, roots.items, roots.count, is_unsettled, place);
  Levels placed_levels = 0;
  for (int level = 0; level <= tile->stage.rows.count; level++)
    if (place->raw->images[level]) placed_levels |= level_bit(level);
  ExprList reads = {0};
  FOR_EACH (node, nodes) {
    const Expr *known = map_get(&place->clamped->done, *node);
    if ((*node)->op == OP_READ && !((*node)->needs & ~placed_levels) &&
        !(known && known->op == OP_LOCAL))
      PUSH(ir->arena, reads, *node);
  }
  WindowList windows = {0};
  int *window_of = NEW_ARRAY(ir->arena, int, reads.count);
  for (int i = 0; i < reads.count; i++) {
    const Expr *raw =
        reads_data(ir->arena, reads.items[i]) ? NULL : rewrite(place->raw, reads.items[i]);
    window_of[i] = raw && raw->op == OP_LOAD && windows.count < MOST_WINDOWS
                       ? cover_load(ir, &windows, raw, longest_lane_step(tile->layout),
                                    !is_integer(guard_of(ir, place, raw), 1))
                       : -1;
  }
  LoadList loads = {0};
  for (int i = 0; i < reads.count; i++) {
    const Expr *read = reads.items[i];
    Window *window = window_of[i] < 0 ? NULL : &windows.items[window_of[i]];
    place_settle(place, read,
                 window && window_pays(window) ? plan_windowed(tile, place, read, window, &loads)
                                               : plan_read(tile, place, read, &loads));
  }
  emit_loads(tile->e, place, loads);
  settle_draws(place, nodes, placed_levels);
}
