// One statement of a nest, as each thread of a team runs it.
#include "compiler/schedule/loop/point.h"

#include "compiler/codegen/accumulator.h"
#include "compiler/codegen/run.h"
#include "compiler/schedule/loop/steps.h"
#include "compiler/stage/exact.h"
#include "runtime/base/text.h"

enum { LONGEST_LANE = 32 };

// Of the parts that a statement does not tell apart, the first stores for all.
static const Expr *stores_to_memory(const NestPoint *at, unsigned axes) {
  const NestWriter *w = at->w;
  const Expr *stores = w->has_parts;
  for (int axis = 0; axis < w->nest->axes.count; axis++)
    if (!(axes >> axis & 1))
      stores = both(w->ir, stores, is_zero(w->ir, rewrite(at->rewrite, w->nest->axes.items[axis])));
  return stores;
}

static void write_to_memory(const NestPoint *at, const Store *store, const Expr *value) {
  Ir *ir = at->w->ir;
  Emitter *e = at->w->e;
  if (store->mode == STORE_FAULT) {
    add_statement(e, (Statement){STATEMENT_REPORT, .value = emit(e, value)});
    return;
  }
  const Expr *offset = rewrite(at->rewrite, tensor_offset(ir, store->target, store->subscripts));
  if (store->mode == STORE_ATOMIC) {
    evaluate(e, call(ir, TYPE_BOOL, "tk::atomic", address_of(ir, store->target, offset), value,
                     combiner_functor(ir, store->combine), NULL));
    return;
  }
  const Expr *args[] = {offset, ir_bool(ir, true)};
  assign(e, ir_node(ir, OP_LOAD, value->type, (Payload){.tensor = store->target}, 2, args),
         before_rounding(value, store->target->type));
}

// Loads at once the elements that a read takes as the lane goes along them.
static void load_vectors(const NestPoint *at, const Expr *lane, const Expr *value) {
  Ir *ir = at->w->ir;
  ExprList nodes = walk_all(ir->arena, &value, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    const Expr *load =
        (*node)->op == OP_READ && !(*node)->nesting ? rewrite(at->rewrite, *node) : lane;
    Run run;
    if (load->op != OP_LOAD || !find_run(ir, load->as.tensor, load->args[0], load->args[1], &run) ||
        !is_integer(run.wanted, 1))
      continue;
    Local *pack = local_of_type(ir, JOIN(ir->arena, load->as.tensor->name, "_run"), load->type);
    const Expr *loading = emit(at->w->e, run_load(ir, &run, false, &pack->type));
    add_statement(at->w->e,
                  (Statement){STATEMENT_DECLARE, pack, .constant = true, .value = loading});
    rewrite_as(at->rewrite, *node,
               local_element(ir, pack, load->type, (ExprList){&run.element, 1, 1}));
  }
}

// False if the elements do not lie side by side.
static bool store_vector(const NestPoint *at, const Expr *lane, const Store *store,
                         const Expr *value, const Expr *stores) {
  NestWriter *w = at->w;
  Ir *ir = w->ir;
  Run run;
  if (is_constant(lane) || store->mode != STORE_SET ||
      !find_run(ir, store->target,
                rewrite(at->rewrite, tensor_offset(ir, store->target, store->subscripts)), stores,
                &run) ||
      run.width != lane->range.high + 1)
    return false;
  Local *values = local_of_type(ir, JOIN(ir->arena, store->target->name, "_out"), value->type);
  ExprList loops = {&lane, 1, 1};
  declare_array(w->e, values, value->type, loops);
  assign_each(w->e, loops, local_element(ir, values, value->type, (ExprList){&run.element, 1, 1}),
              before_rounding(value, store->target->type));
  open_if(w->e, run.wanted);
  evaluate(w->e,
           run_call(ir, &run, "tk::store", local_element(ir, values, value->type, (ExprList){0})));
  return true;
}

// What a statement does once it is dealt out.
typedef struct {
  Dealing dealing;
  unsigned axes;
  Home home;              // where it stores
  const State *in_memory; // see Point
  bool is_an_effect;      // its value is a call, and nothing is stored
  int held;               // the input that it puts in registers instead, or -1
} Task;

static void write_store(const NestPoint *at, const Task *task, const Expr *lane,
                        const Expr *member) {
  NestWriter *w = at->w;
  Ir *ir = w->ir;
  const Store *store = task->dealing.store;
  const Expr *element = store->target ? written_element(ir, store) : NULL;
  if (!is_constant(lane)) load_vectors(at, lane, store->value);
  const Expr *value = rewrite(at->rewrite, store->value),
             *stores = rewrite(at->rewrite, store->condition);
  const Expr *place =
      element && w->chunk.feed ? streamed_element(at, &w->chunk.feed->writes, element) : NULL;
  if (place) value = before_rounding(value, store->target->type);
  if (task->is_an_effect) {
    open_lane(w, lane);
    evaluate(w->e, value);
    return;
  }
  const StreamUse *use = place ? map_get(&w->chunk.feed->writes, element) : NULL;
  const Expr *waiting = use ? waiting_element(w, use->stream, at->side) : NULL;
  if (use && !waiting) stores = both(ir, stores, writes_results(w));
  if (waiting)
    place = waiting;
  else if (task->held >= 0)
    place = held_element(at, task->held);
  else if (task->home != IN_MEMORY)
    place = element_on_chip(at, state_of(w->nest, store->target), element);
  if (task->home != IN_REGISTERS && !waiting && !at->dealt && at->members > 1)
    stores = both(ir, stores, is_zero(ir, member));
  if (!place) stores = both(ir, stores, stores_to_memory(at, task->axes));
  if (!place && store_vector(at, lane, store, value, stores)) return;
  open_lane(w, lane);
  open_if(w->e, stores);
  if (place)
    assign(w->e, place, value);
  else
    write_to_memory(at, store, value);
}

// Whether a statement's last index can be its lane.
static bool can_be_a_lane(const NestPoint *at, const Task *task, ExprList roots,
                          const Expr *index) {
  int64_t steps = fixed_steps(at->w->team, index, 1);
  FOR_EACH (root, roots)
    if ((*root)->nesting) return false;
  return is_constant(at->side) && index != task->dealing.index && is_constant(index_low(index)) &&
         is_constant(index_end(index)) && steps > 1 && steps <= LONGEST_LANE &&
         is_unrolled(steps, at->copies) && !at->w->grid;
}

static void write_task(NestWriter *w, Task task) {
  Ir *ir = w->ir;
  Scope *around = open_moment(w);
  open_if(w->e, w->is_in_a_team);
  const Expr *lane = lane_of(ir, w->team->is.parts);
  NestPoint *at = first_point(w, lane);
  at->in_memory = task.in_memory;
  const Expr *member = w->member, *sharers = ir_integer(ir, at->members), *step;
  if (w->grid) {
    const Expr *most = ir_integer(ir, INT32_MAX);
    member = position(ir, NULL, call(ir, TYPE_I64, ".member", w->grid, NULL), most);
    sharers =
        shifted(ir, position(ir, NULL, call(ir, TYPE_I64, ".others", w->grid, NULL), most), 1);
  }
  ExprList roots = {0}, indices = task.dealing.store->indices;
  store_roots(ir->arena, task.dealing.store, &roots);
  write_ready_reductions(at, roots, 0);
  if (task.dealing.is_rolled) at->rolled = task.dealing.index;
  FOR_EACH (index, indices) {
    if (index + 1 == indices.items + indices.count && can_be_a_lane(at, &task, roots, *index)) {
      lane = lane_of(ir, fixed_steps(w->team, *index, 1));
      at = inner_point(at, *index, lane, plus(ir, index_low(*index), lane));
      break;
    }
    at = open_index(at, *index, member, *index == task.dealing.index ? sharers : NULL, &step);
    write_ready_reductions(at, roots, at->bound);
  }
  write_store(at, &task, lane, member);
  leave_to(w->e, around);
}

void hold_inputs(NestWriter *w) {
  Ir *ir = w->ir;
  const Team *team = w->team;
  w->held = NEW_ARRAY(ir->arena, Local *, team->held.count);
  for (int i = 0; i < team->held.count; i++) {
    const HeldInput *held = &team->held.items[i];
    const Expr *element = held->element;
    w->held[i] =
        local_of_type(ir, JOIN(ir->arena, element->as.tensor->name, "_held"), element->type);
    Statement *declaration =
        add_statement(w->e, (Statement){STATEMENT_DECLARE, w->held[i], .zeroed = true});
    if (differs_by_side(team, element)) PUSH(ir->arena, declaration->extents, team->is.parts);
    FOR_EACH (index, held->indices)
      PUSH(ir->arena, declaration->extents,
           (int)fixed_steps(team, *index, *index == held->dealt ? team->is.members : 1));
    Store store = {.indices = held->indices, .value = element, .condition = ir_bool(ir, true)};
    write_task(w, (Task){{&store, .index = held->dealt}, .home = IN_REGISTERS, .held = i});
  }
}

// Whether one thread divides several numbers in its registers by each divisor, as in normalising.
static bool normalises(const NestWriter *w, const Task *task) {
  const Store *store = task->dealing.store;
  const Expr *value = store->value;
  if (w->team->is.members > 1 || task->home != IN_REGISTERS || !w->loop || value->op != OP_DIVIDE ||
      value->type != TYPE_F32 || value->as.approximate || value->as.decisive ||
      value->args[1]->needs == value->needs || is_constant(value->args[1]))
    return false;
  ExprList nodes = walk(w->ir->arena, value);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ &&
        ((*node)->as.tensor->buffer == store->target->buffer ||
         home_of(w->team, state_of(w->nest, (*node)->as.tensor)) != IN_REGISTERS))
      return false;
  return true;
}

static bool is_a_term_of(Ir *ir, const Expr *a, const Expr *sum, ExprList indices) {
  if (sum->op != OP_SUM) return false;
  const Expr *own = reduction_index(sum);
  FOR_EACH (index, indices)
    if (index_low(*index) == index_low(own) && index_end(*index) == index_end(own) &&
        !(sum->uses & (*index)->uses) && substitute(ir, reduction_body(sum), own, *index) == a)
      return true;
  return false;
}

// A short sum that starts at its first term, and not at 0. Only the sign of a zero can differ.
static const Expr *written_out(Ir *ir, const Expr *sum) {
  const Expr *index = reduction_index(sum), *total = NULL;
  if (!is_constant(index_low(index)) || !is_constant(index_end(index)) ||
      index->range.high - index->range.low >= LONGEST_UNROLLED_LOOP || sum->nesting > 1)
    return sum;
  for (int64_t i = index_low(index)->range.low; i < index_end(index)->range.low; i++) {
    const Expr *term = substitute(ir, reduction_body(sum), index, ir_integer(ir, i));
    total = total ? ir_op(ir, OP_ADD, total, term) : term;
  }
  return total ? total : sum;
}

// Division spends half its instructions on extreme operands, so one test for those serves for all.
static void write_normalising(NestWriter *w, Task task) {
  Ir *ir = w->ir;
  const Store *store = task.dealing.store;
  const Expr *a = store->value->args[0], *b = store->value->args[1];
  bool is_a_share = is_a_term_of(ir, a, b, store->indices);
  if (is_a_share) b = written_out(ir, b);
  Scope *around = open_moment(w);
  Local *local = local_of_type(ir, "division", TYPE_BOOL);
  local->type = "tk::QuickDivision";
  add_statement(w->e, (Statement){STATEMENT_DECLARE, .local = local});
  const Expr *division = local_element(ir, local, TYPE_BOOL, (ExprList){0});
  Store quick = *store, divisors = {.value = call(ir, TYPE_BOOL, ".expect", division, b, NULL),
                                    .condition = ir_bool(ir, true)};
  FOR_EACH (index, store->indices)
    if ((*index)->uses & b->needs) PUSH(ir->arena, divisors.indices, *index);
  write_task(w, (Task){{.store = &divisors}, .is_an_effect = true, .held = -1});
  quick.value = call(ir, TYPE_F32, is_a_share ? ".share" : ".divide", division, a, b, NULL);
  write_task(w, (Task){{.store = &quick}, task.axes, task.home, .held = -1});
  open_if(w->e, call(ir, TYPE_BOOL, ".has_failed", division, NULL));
  write_task(w, task);
  leave_to(w->e, around);
}

void write_step(NestWriter *w, const Step *step) {
  const State *state = step->store.target ? state_of(w->nest, step->store.target) : NULL;
  Task task = {deal_statement(w->team, step, members_in(w->team, w->loop)), step->axes,
               home_of(w->team, state), .held = -1};
  (normalises(w, &task) ? write_normalising : write_task)(w, task);
}

void write_transfer(NestWriter *w, const State *state, bool inward) {
  write_task(w, (Task){deal_transfer(w->team, state), state->axes,
                       inward ? home_of(w->team, state) : IN_MEMORY, inward ? state : NULL,
                       .held = -1});
}
