#include "compiler/schedule/loop/homes.h"

#include "compiler/ir/range.h"
#include "compiler/schedule/loop/dealing.h"
#include "compiler/schedule/loop/shared.h"
#include "compiler/schedule/loop/slices.h"
#include "compiler/schedule/loop/steps.h"

enum { WORKING_REGISTERS = 32, MOST_UNROLLED_PASSES = 32 };

static int registers_of(const Team *team, const State *state) {
  int count = own_elements(state), d = dealt_dimension(team, state);
  if (d >= 0) {
    int64_t extent = state->tensor->shape[d]->range.low;
    count = (int)(count / extent * divide_up(extent, team->is.members));
  }
  return count * team->is.parts * (type_info[state->tensor->type].bytes > 4 ? 2 : 1);
}

static bool is_a_short_loop(const Team *team, const Expr *pass) {
  int most = team->nest->writes_out_triangles ? SHORT_AXIS : MOST_UNROLLED_PASSES;
  FOR_EACH (step, team->nest->loops)
    if ((*step)->pass == pass)
      return (is_constant((*step)->passes) || is_a_triangular_loop(team, *step)) &&
             (*step)->passes->range.high <= most && !team->loops[(*step)->number].recurrence;
  return false;
}

// Whether unrolling makes a constant of it, as the place of a register must be.
static bool is_static(const Team *team, const Visit *visit, const Expr *subscript) {
  ExprList nodes = walk(team->nest->c->arena, subscript);
  FOR_EACH (node, nodes) {
    const Expr *expr = *node;
    bool is_known = expr->op == OP_INDEX ? expr->uses & visit->unrolled && expr != visit->dealt &&
                                               is_static(team, visit, index_low(expr))
                    : expr->op == OP_GIVEN ? is_a_short_loop(team, expr)
                    : expr->count          ? expr->op != OP_READ && !is_reduction(expr)
                                           : is_constant(expr);
    if (!is_known) return false;
  }
  return true;
}

static bool finds_it_in_registers(const Team *team, const State *state, const Visit *visit) {
  int dealt = dealt_dimension(team, state);
  if (visit->writes && dealt < 0 && visit->dealt) return false;
  for (int d = 0; d < state->tensor->rank; d++) {
    const Expr *at = visit->node->args[d];
    if (!is_own_dimension(state, d)) continue;
    if (d != dealt ? !is_static(team, visit, at)
                   : at != visit->dealt || !(at->uses & visit->unrolled) ||
                         !is_integer(index_low(at), 0) || index_end(at) != state->tensor->shape[d])
      return false;
  }
  return true;
}

static void evict_from_registers(Team *team, Steps steps, const Step *loop) {
  FOR_EACH (step, steps) {
    if (step->pass) evict_from_registers(team, step->body, step);
    Visits visits = step->pass ? (Visits){0} : visit_statement(team, step, members_in(team, loop));
    Touches counted = step->pass ? touches_of(team->nest->c->ir, step) : (Touches){0};
    FOR_EACH (touch, counted) PUSH(team->nest->c->arena, visits, (Visit){.node = touch->element});
    FOR_EACH (visit, visits) {
      const State *state =
          visit->node->op == OP_READ ? state_of(team->nest, visit->node->as.tensor) : NULL;
      if (home_of(team, state) == IN_REGISTERS && !finds_it_in_registers(team, state, visit))
        team->homes[state - team->nest->states.items] = IN_SHARED;
    }
  }
}

static int bytes_of(const Team *team, const State *state) {
  (void)team;
  return own_elements(state) * type_info[type_info[state->tensor->type].computed].bytes;
}

static const State *largest_in(const Team *team, Home home,
                               int (*size_of)(const Team *, const State *)) {
  const State *largest = NULL;
  FOR_EACH (state, team->nest->states)
    if (home_of(team, state) == home && (!largest || size_of(team, state) > size_of(team, largest)))
      largest = state;
  return largest;
}

// Moves the largest tensors out until the rest fit. Gives what they then take.
static int make_room_in_registers(Team *team, int room) {
  for (;;) {
    int64_t total = 0;
    FOR_EACH (state, team->nest->states)
      if (home_of(team, state) == IN_REGISTERS) total += registers_of(team, state);
    if (total <= room) return (int)total;
    team->homes[largest_in(team, IN_REGISTERS, registers_of) - team->nest->states.items] =
        IN_SHARED;
  }
}

// The same, but first the block shrinks, down to a warp.
static int make_room_in_shared(Team *team) {
  int teams = team->teams;
  // A large state leaves room for few blocks, so each must have several warps.
  int most = team->is.members > WARP
                 ? team->nest->c->facts->target.shared_bytes - KEPT_FOR_REDUCTIONS
                 : STATIC_SHARED_BYTES;
  for (;;) {
    int64_t bytes = lay_out_shared(team);
    if (bytes > STATIC_SHARED_BYTES * 3 / 4 && team->teams > 1 && team_threads(team) > WARP) {
      team->teams /= 2;
      continue;
    }
    if (bytes <= most) {
      team->dynamic_bytes = bytes > STATIC_SHARED_BYTES ? (int)bytes - team->relay_bytes : 0;
      return (int)bytes;
    }
    team->homes[largest_in(team, IN_SHARED, bytes_of) - team->nest->states.items] = IN_MEMORY;
    team->teams = teams;
  }
}

static bool is_scalar(const State *state) { return own_elements(state) == 1; }

// A record that is only written waits in registers, so that it can be relayed.
static bool is_made_whole(const Team *team, const State *state) {
  return team->nest->fetches && team->is.members == 1 && !state->comes_in &&
         is_a_record(team->nest, state);
}

// Whether inputs were made states, and none has found room on chip.
static bool fetches_in_vain(const Team *team) {
  int inputs = 0, in_memory = 0;
  FOR_EACH (state, team->nest->states) {
    inputs += !state->writers;
    in_memory += !state->writers && home_of(team, state) == IN_MEMORY;
  }
  return inputs && in_memory == inputs;
}

bool choose_homes(Team *team) {
  const Nest *nest = team->nest;
  Home *home = team->homes = NEW_ARRAY(nest->c->arena, Home, nest->states.count);
  FOR_EACH (state, nest->states) {
    bool may_stay = own_elements(state) && !state->is_atomic && !team->is.is_grid;
    // The passes of a scan are in different threads, so only its recurrence is on chip.
    bool gains = team->is.scans ? is_scalar(state)
                                : state->is_read || !state->goes_out || is_made_whole(team, state);
    *home++ = may_stay && gains ? IN_REGISTERS : IN_MEMORY;
  }
  evict_from_registers(team, nest->steps, NULL);
  int most = (int)smaller(MOST_REGISTERS, REGISTER_FILE / team_threads(team));
  team->registers = WORKING_REGISTERS + make_room_in_registers(team, most - WORKING_REGISTERS);
  team->shared_bytes = make_room_in_shared(team);
  FOR_EACH (state, nest->states) {
    bool is_private = state->axes != all_axes(nest) && (state->is_read || !state->goes_out);
    if (home_of(team, state) == IN_MEMORY && is_private && !(state->is_atomic && !state->is_read))
      return false;
    if (team->is.scans && is_scalar(state) && !state->is_atomic &&
        home_of(team, state) != IN_REGISTERS)
      return false;
  }
  return !fetches_in_vain(team);
}

int held_number(const Team *team, const Expr *element, const Expr *dealt) {
  if (dealt && !(element->needs & dealt->uses)) dealt = NULL;
  FOR_EACH (held, team->held)
    if (held->element == element && held->dealt == dealt) return (int)(held - team->held.items);
  return -1;
}

// How many registers it takes; 0 if it cannot be held.
static int describe_held(const Team *team, StepList loops, const Visit *visit, HeldInput *held) {
  const Nest *nest = team->nest;
  const Expr *element = visit->node;
  if (element->op != OP_READ || element->nesting || element->needs & ~visit->unrolled ||
      reads_state(nest, element))
    return 0;
  FOR_EACH (loop, loops)
    if (mentions(nest->c->arena, element, (*loop)->pass)) return 0;
  *held = (HeldInput){element, .dealt = NULL};
  const Expr *indices[MAX_LEVELS] = {0};
  ExprList nodes = walk(nest->c->arena, element);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_INDEX) indices[(*node)->as.number] = *node;
  int64_t count = type_info[element->type].bytes > 4 ? 2 : 1;
  for (int level = 0; level < MAX_LEVELS; level++) {
    const Expr *index = indices[level];
    if (!index) continue;
    if (!is_constant(index_low(index)) || !is_constant(index_end(index))) return 0;
    if (index == visit->dealt) held->dealt = index;
    PUSH(nest->c->arena, held->indices, index);
    count *= fixed_steps(team, index, index == visit->dealt ? team->is.members : 1);
  }
  return (int)count * (differs_by_side(team, element) ? team->is.parts : 1);
}

void choose_held_inputs(Team *team) {
  StepList loops = team->nest->loops;
  int most = (int)smaller(MOST_REGISTERS, REGISTER_FILE / team_threads(team));
  FOR_EACH (loop, loops)
    FOR_EACH (step, (*loop)->body) {
      Visits visits =
          step->pass ? (Visits){0} : visit_statement(team, step, members_in(team, *loop));
      FOR_EACH (visit, visits) {
        HeldInput held;
        int registers = describe_held(team, loops, visit, &held);
        if (!registers || team->registers + registers > most ||
            held_number(team, held.element, held.dealt) >= 0)
          continue;
        PUSH(team->nest->c->arena, team->held, held);
        team->registers += registers;
      }
    }
}
