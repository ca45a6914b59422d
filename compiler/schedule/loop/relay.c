// Moves a warp's records between memory and its threads' registers, through shared memory.
#include "compiler/schedule/loop/writer.h"

#include "compiler/codegen/run.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/loop/shared.h"

// The subscripts of element `number` of a record, in its own dimensions.
static ExprList subscripts_of(Ir *ir, const State *state, const Expr *number) {
  int first = __builtin_popcount(state->part_dimensions), count = state->tensor->rank - first;
  ExprList own = {NEW_ARRAY(ir->arena, const Expr *, count), count, count};
  for (int d = count; d-- > 0;) {
    int64_t extent = state->tensor->shape[first + d]->range.low;
    own.items[d] = modulo(ir, number, extent);
    number = divided(ir, number, extent);
  }
  return own;
}

static const Expr *in_relay(NestWriter *w, const State *state, const Expr *part,
                            const Expr *number) {
  Ir *ir = w->ir;
  Type type = type_info[state->tensor->type].computed;
  const Expr *warp = divided(ir, w->thread, WARP);
  const Expr *at = plus(ir, scaled(ir, warp, (int64_t)WARP * relay_pitch(w->team, type)),
                        plus(ir, scaled(ir, part, own_elements(state) | 1), number));
  return local_element(ir, w->relays[type], type, (ExprList){&at, 1, 1});
}

static const Expr *open_elements(NestWriter *w, const State *state) {
  Statement *loop;
  const Expr *slot = open_count(w, "slot", ir_integer(w->ir, own_elements(state)), &loop);
  loop->unrolled = true;
  return slot;
}

static void move_own_record(NestWriter *w, const State *state, bool inward) {
  Ir *ir = w->ir;
  Scope *around = open_moment(w);
  const Expr *number = open_elements(w, state);
  const Expr *relayed = in_relay(w, state, modulo(ir, w->thread, WARP), number);
  const Expr *held = local_element(ir, w->states[state - w->nest->states.items], relayed->type,
                                   subscripts_of(ir, state, number));
  assign(w->e, inward ? held : relayed, inward ? relayed : held);
  leave_to(w->e, around);
}

// Neighbouring lanes take neighbouring elements, whichever records those are in.
static void move_all_records(NestWriter *w, const State *state, bool inward) {
  Ir *ir = w->ir;
  const Tensor *tensor = state->tensor;
  Scope *around = open_moment(w);
  const Expr *flat =
      plus(ir, scaled(ir, open_elements(w, state), WARP), modulo(ir, w->thread, WARP));
  const Expr *part = divided(ir, flat, own_elements(state)),
             *number = modulo(ir, flat, own_elements(state));
  ExprMap leaves = {.arena = ir->arena};
  const Expr *is_there =
      place_part(w, plus(ir, scaled(ir, divided(ir, w->thread, WARP), WARP), part), &leaves);
  const Expr **subscripts = NEW_ARRAY(ir->arena, const Expr *, tensor->rank);
  for (int axis = 0; axis < w->nest->axes.count; axis++)
    subscripts[state->dimensions[axis]] = map_get(&leaves, w->nest->axes.items[axis]);
  ExprList own = subscripts_of(ir, state, number);
  for (int d = 0; d < own.count; d++) subscripts[tensor->rank - own.count + d] = own.items[d];
  const Expr *relayed = in_relay(w, state, part, number);
  const Expr *args[] = {tensor_offset(ir, tensor, subscripts),
                        inward ? is_there : ir_bool(ir, true)};
  const Expr *in_memory = ir_node(ir, OP_LOAD, relayed->type, (Payload){.tensor = tensor}, 2, args);
  if (!inward) open_if(w->e, is_there);
  assign(w->e, inward ? relayed : in_memory, inward ? in_memory : relayed);
  leave_to(w->e, around);
}

static void wait_for_warp(NestWriter *w) {
  evaluate(w->e, call(w->ir, TYPE_BOOL, "__syncwarp", NULL));
}

void relay_records(NestWriter *w, const State *state, bool inward) {
  Type type = type_info[state->tensor->type].computed;
  if (w->relays[type])
    wait_for_warp(w);
  else
    w->relays[type] =
        declare_shared(w, "relay", type, relay_pitch(w->team, type) * team_threads(w->team));
  (inward ? move_all_records : move_own_record)(w, state, inward);
  wait_for_warp(w);
  (inward ? move_own_record : move_all_records)(w, state, inward);
}
