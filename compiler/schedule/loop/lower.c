#include "compiler/schedule/loop/lower.h"

#include "compiler/codegen/function.h"
#include "compiler/codegen/run.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/loop/shared.h"
#include "compiler/schedule/loop/writer.h"
#include "runtime/base/text.h"

#include <math.h>

Local *declare_shared(NestWriter *w, const char *name, Type type, int count) {
  Local *local = local_of_type(w->ir, name, type);
  local->type = JOIN(w->ir->arena, "__align__(16) ", local->type);
  Statement *declaration =
      add_statement(w->e, (Statement){STATEMENT_DECLARE, local, .shared = true});
  PUSH(w->ir->arena, declaration->extents, count);
  return local;
}

static Local *declare_dynamic(NestWriter *w, const char *name, Type type, int offset) {
  Ir *ir = w->ir;
  Local *local = local_of_type(ir, name, type);
  const Expr *array = call(ir, TYPE_BOOL, JOIN(ir->arena, "tk::dynamic_array<", local->type, ">"),
                           ir_integer(ir, offset), NULL);
  local->type = JOIN(ir->arena, local->type, " *const");
  add_statement(w->e, (Statement){STATEMENT_DECLARE, local, .value = array});
  return local;
}

static Local *declare_state(NestWriter *w, const State *state) {
  const Team *team = w->team;
  const Tensor *tensor = state->tensor;
  Type type = type_info[tensor->type].computed;
  const char *name =
      JOIN(w->ir->arena, tensor->name, state->comes_in || state->goes_out ? "_held" : "");
  const SharedPlace *place = shared_place(team, state);
  if (place->owner != state) return w->states[place->owner - w->nest->states.items];
  if (home_of(team, state) == IN_SHARED && team->dynamic_bytes)
    return declare_dynamic(w, name, type, place->offset);
  if (home_of(team, state) == IN_SHARED)
    return declare_shared(w, name, type, place->pitch * block_parts(team));
  Local *local = local_of_type(w->ir, name, type);
  Statement *declaration =
      add_statement(w->e, (Statement){STATEMENT_DECLARE, local, .zeroed = true});
  if (team->is.parts > 1) PUSH(w->ir->arena, declaration->extents, team->is.parts);
  for (int d = 0; d < tensor->rank; d++)
    if (is_own_dimension(state, d))
      PUSH(w->ir->arena, declaration->extents,
           (int)divide_up(tensor->shape[d]->range.low,
                          d == dealt_dimension(team, state) ? team->is.members : 1));
  return local;
}

static void transfer_states(NestWriter *w, bool inward) {
  FOR_EACH (state, w->nest->states) {
    if (home_of(w->team, state) == IN_MEMORY || !(inward ? state->comes_in : state->goes_out))
      continue;
    Touch touch = {ir_node(w->ir, OP_READ, TYPE_BOOL, (Payload){.tensor = state->tensor}, 0, NULL),
                   .writes = inward};
    wait_before(w, (Touches){&touch, 1, 1});
    (is_relayed(w->team, state) ? relay_records : write_transfer)(w, state, inward);
    // Each thread reads its own copy of such a state, and the first must wait to replace that.
    if (inward && state->goes_out && w->team->is.members > 1 &&
        home_of(w->team, state) == IN_REGISTERS && dealt_dimension(w->team, state) < 0)
      PUSH(w->ir->arena, w->read, state->tensor->buffer);
  }
}

// A team past the last part has nothing to do, unless it must keep step with the rest of its block.
// It then repeats the last part, so that its reads need no guard.
static void place_team(NestWriter *w) {
  Ir *ir = w->ir;
  const Team *team = w->team;
  const Expr *thread = modulo(ir, w->thread, team_threads(team));
  w->is_in_a_team = below(ir, w->thread, ir_integer(ir, team_threads(team)));
  const Expr *member = modulo(ir, divided(ir, thread, member_stride(team)), team->is.members);
  w->member = position(ir, "member", member, ir_integer(ir, team->is.members));
  w->own_team =
      plus(ir,
           scaled(ir, divided(ir, thread, (int64_t)team->is.members * member_stride(team)),
                  member_stride(team)),
           modulo(ir, thread, member_stride(team)));
  w->first_part = scaled(ir, w->own_team, team->is.parts);
  w->has_parts = place_part(w, w->first_part, &w->leaves);
  bool keeps_step = team->is.members > 1 && (team->is.members != WARP || !w->nest->diverges);
  if (!keeps_step && !has_streams(team) && !team->relay_bytes) {
    open_if(w->e, w->has_parts);
    w->has_parts = ir_bool(ir, true);
  }
  FOR_EACH (axis, w->nest->axes) {
    int unit = axis == w->nest->axes.items + w->nest->axes.count - 1 ? team->is.parts : 1;
    const Expr *place = divided(ir, map_get(&w->leaves, *axis), unit),
               *count = divided(ir, axis_extent(*axis), unit);
    if (!is_integer(w->has_parts, 1)) place = simple(ir, OP_MIN, place, shifted(ir, count, -1));
    map_put(&w->leaves, *axis,
            scaled(ir, emit(w->e, position(ir, (*axis)->as.given->name, place, count)), unit));
  }
  emit(w->e, w->member);
  if (!is_constant(w->has_parts)) w->has_parts = declare_constant(w->e, "has_parts", w->has_parts);
}

static void join_grid(NestWriter *w, const Tensor *roll) {
  Ir *ir = w->ir;
  Local *grid = local_of_type(ir, "grid", TYPE_BOOL);
  grid->type = "tk::Grid";
  const Expr *joining =
      call(ir, TYPE_BOOL, "tk::join_grid", address_of(ir, roll, ir_integer(ir, 0)), NULL);
  add_statement(w->e, (Statement){STATEMENT_DECLARE, grid, .value = joining});
  w->grid = local_element(ir, grid, TYPE_BOOL, (ExprList){0});
  open_if(w->e, call(ir, TYPE_BOOL, ".has_joined", w->grid, NULL));
}

static void take_segment(NestWriter *w, const Tensor *board) {
  Ir *ir = w->ir;
  const Expr *blocks = simple(ir, OP_MAX, count_blocks(w->team), ir_integer(ir, 1));
  const Expr *ticket =
      call(ir, TYPE_I64, "tk::take_ticket", address_of(ir, board, ir_integer(ir, 0)), NULL);
  ticket = emit(w->e, position(ir, "ticket", ticket, ir_integer(ir, INT32_MAX)));
  w->segment = emit(w->e, position(ir, "segment", simple(ir, OP_FLOOR_DIVIDE, ticket, blocks),
                                   ir_integer(ir, w->team->segments)));
  w->block = emit(w->e, position(ir, "own_block", simple(ir, OP_MODULO, ticket, blocks), blocks));
}

Function lower_nest(const Team *team) {
  const Nest *nest = team->nest;
  Ir *ir = nest->c->ir;
  Function function = {.blocks = scaled(ir, count_blocks(team), team->segments),
                       .threads = block_size(team),
                       .shared_bytes = team->dynamic_bytes};
  // ptxas otherwise spares registers for blocks that there are not, and loads too late.
  double resident = ceil(typical_blocks(team) / nest->c->facts->target.multiprocessors);
  if (is_constant(function.blocks) && resident * function.threads * MOST_REGISTERS <= REGISTER_FILE)
    function.resident_blocks = (int)resident;
  Emitter e = emitter_start(ir, &function.body, TILE_LEVELS);
  NestWriter w = {ir,
                  nest,
                  team,
                  &e,
                  NEW_ARRAY(ir->arena, Local *, nest->states.count),
                  .leaves.arena = ir->arena};
  w.block = declare_built_in(&e, "block", "blockIdx.x",
                             smaller(function.blocks->range.high, INT32_MAX), NULL);
  w.thread = declare_built_in(&e, "thread", "threadIdx.x", function.threads, NULL);
  // The CUDA compiler then folds the quotients that take a joined index apart.
  if (team->is.members > 1 && !has_streams(team))
    evaluate(&e, call(ir, TYPE_BOOL, "__builtin_assume",
                      spelled(ir, TYPE_BOOL,
                              arena_printf(ir->arena, "threadIdx.x < %d", function.threads)),
                      NULL));
  w.segment = ir_integer(ir, 0);
  if (team->zeroed) PUSH(ir->arena, function.written, team->zeroed->buffer);
  if (team->zeroed) (team->is.is_grid ? join_grid : take_segment)(&w, team->zeroed);
  place_team(&w);
  FOR_EACH (state, nest->states) {
    if (state->writers) PUSH(ir->arena, function.written, state->tensor->buffer);
    if (home_of(team, state) != IN_MEMORY)
      w.states[state - nest->states.items] = declare_state(&w, state);
    else if ((state->is_read && state->writers) || state->writers > 1 || state->is_scattered)
      PUSH(ir->arena, function.contended, state->tensor->buffer);
  }
  hold_inputs(&w);
  transfer_states(&w, true);
  write_steps(&w, nest->steps);
  transfer_states(&w, false);
  return function;
}
