#include "compiler/schedule/loop/team.h"

#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/loop/dealing.h"
#include "compiler/schedule/loop/feed.h"
#include "compiler/schedule/loop/homes.h"
#include "compiler/schedule/loop/steps.h"
#include "compiler/stage/domain.h"

#include <math.h>

enum {
  USUAL_BLOCK = 128,
  BUSY_THREADS = 512, // on a multiprocessor, which keep it busy
  MOST_MOVERS = 4,
  SHORTEST_RUN = 8,      // of a thread's passes in a segment
  ENOUGH_THREADS = 1024, // on a multiprocessor: more are not worth shorter chunks
};

double typical_parts(const Nest *nest) {
  double parts = 1;
  FOR_EACH (axis, nest->axes) parts *= fmax(typical_value(nest->c->ir, axis_extent(*axis)), 1);
  return parts;
}

static double last_extent(const Nest *nest) {
  if (!nest->axes.count) return 1;
  return fmax(typical_value(nest->c->ir, axis_extent(nest->axes.items[nest->axes.count - 1])), 1);
}

double typical_blocks(const Team *team) {
  if (team->is.is_grid) return team->nest->c->facts->target.multiprocessors;
  double parts = typical_parts(team->nest), along = team->is_flat ? parts : last_extent(team->nest);
  return parts / along * ceil(along / block_parts(team)) * team->segments;
}

int spare_registers(const Team *team) {
  double blocks = ceil(typical_blocks(team) / team->nest->c->facts->target.multiprocessors);
  double threads = fmax(fmin(blocks * block_size(team), BUSY_THREADS), block_size(team));
  return (int)fmin(REGISTER_FILE / threads, MOST_REGISTERS + 24) - team->registers;
}

const Expr *count_blocks(const Team *team) {
  Ir *ir = team->nest->c->ir;
  const ExprList *axes = &team->nest->axes;
  const Expr *blocks =
      ir_integer(ir, team->is.is_grid ? team->nest->c->facts->target.multiprocessors : 1);
  for (int axis = 0; axis < axes->count; axis++) {
    const Expr *extent = simple(ir, OP_MAX, axis_extent(axes->items[axis]), ir_integer(ir, 0));
    bool is_last = axis + 1 == axes->count;
    blocks = times(ir, blocks,
                   is_last && !team->is_flat ? divided_up(ir, extent, block_parts(team)) : extent);
  }
  return team->is_flat ? divided_up(ir, blocks, block_parts(team)) : blocks;
}

// Whether some tensor that is written or read in a loop lies along the last axis of the parts.
static bool parts_lie_along_memory(const Nest *nest) {
  FOR_EACH (step, nest->all) {
    Touches touches = touches_of(nest->c->ir, *step);
    FOR_EACH (touch, touches) {
      const Expr *element = touch->element;
      if (nest->axes.count && element->count > 1 && element->as.tensor->buffer->parameter >= 0 &&
          element->args[element->count - 1] == nest->axes.items[nest->axes.count - 1])
        return true;
    }
  }
  return false;
}

// The count that leaves the fewest lanes of the last warp idle.
static int count_odd_teams(const Team *team) {
  int members = team->is.members, best = 1;
  double best_share = 0;
  for (int teams = 1; teams == 1 || teams * members <= 2 * USUAL_BLOCK; teams++) {
    double threads = teams * members, share = threads / fmax(ceil(threads / WARP), 2) / WARP;
    if (share > best_share + 0.04) best = teams, best_share = share;
  }
  return best;
}

// Blocks are whole warps, and small enough that each multiprocessor has one. Neighbouring parts
// share a block as far as they fill a sector.
static void choose_block(Team *team) {
  const Nest *nest = team->nest;
  int members = team->is.members, fewest = (int)larger(WARP / members, 1);
  double parts = typical_parts(nest) / team->is.parts, along = last_extent(nest);
  if (is_odd(team)) {
    team->teams = count_odd_teams(team);
    team->is_flat = true;
    return;
  }
  team->teams = (int)larger(USUAL_BLOCK / members, 1);
  if (parts_lie_along_memory(nest) && !(nest->diverges && members > WARP)) {
    int in_a_sector = power_of_two_for(along / team->is.parts, SECTOR_BYTES / 4 / team->is.parts);
    fewest = (int)larger(fewest, smaller(in_a_sector, 2 * USUAL_BLOCK / members));
    team->teams = (int)larger(team->teams, fewest);
  }
  while (team->teams > fewest && parts / team->teams < 1.8 * nest->c->facts->target.multiprocessors)
    team->teams /= 2;
  int aligned = team->teams;
  while (aligned > fewest &&
         along < 0.8 * ceil(along / aligned / team->is.parts) * aligned * team->is.parts)
    aligned /= 2;
  team->is_flat = nest->axes.count > 1 && along < 0.6 * aligned * team->is.parts;
  if (!team->is_flat && nest->axes.count > 1) team->teams = aligned;
}

// The guards of a triangle fold away only if the loop that bounds it is written out too.
static bool bounds_a_triangle(const Team *team, const Step *loop, const Expr *element) {
  if (!team->nest->writes_out_triangles || loop->passes->range.high > SHORT_AXIS) return false;
  for (int d = 0; d < element->count; d++)
    if (element->args[d]->op == OP_INDEX && is_triangular(team->nest, element->args[d]) &&
        mentions(team->nest->c->arena, element->args[d], loop->pass))
      return is_constant(loop->passes) || is_a_triangular_loop(team, loop);
  return false;
}

static bool must_be_unrolled(const Team *team, const Step *loop) {
  Ir *ir = team->nest->c->ir;
  StepList steps = all_steps(ir->arena, loop->body);
  FOR_EACH (step, steps) {
    Touches touches = touches_of(ir, *step);
    FOR_EACH (touch, touches)
      if ((home_of(team, state_of(team->nest, touch->element->as.tensor)) == IN_REGISTERS &&
           mentions(ir->arena, touch->element, loop->pass)) ||
          bounds_a_triangle(team, loop, touch->element))
        return true;
  }
  return false;
}

// Where the teams leave most of the GPU idle, more warps unpack and store the streams.
static int count_movers(const Team *team) {
  if (team->is.members > WARP || team->is.scans || team->nest->diverges || team->relay_bytes)
    return 1;
  double threads = ceil(typical_blocks(team) / team->nest->c->facts->target.multiprocessors) *
                   team_threads(team);
  int movers = MOST_MOVERS;
  while (movers > 1 && (movers * threads > BUSY_THREADS ||
                        movers * threads * team->registers > REGISTER_FILE / 2.0))
    movers /= 2;
  return movers;
}

// The warps of a team meet in shared memory, in up to three scans of a loop's maps.
static int scanning_bytes(const Team *team, const Recurrence *recurrence) {
  if (!recurrence || team->is.members <= WARP) return 0;
  int numbers = recurrence->count * (recurrence->count + 1);
  return 3 * team_threads(team) / WARP * numbers * type_info[recurrence->states[0]->type].bytes;
}

// The tiles of all the loops share what the state leaves of a block's shared memory.
static bool plan_loops(Team *team, StepList loops) {
  const Target *target = &team->nest->c->facts->target;
  double threads = fmin(ENOUGH_THREADS, REGISTER_FILE / (team->registers + 16.0));
  double resident = fmin(ceil(typical_blocks(team) / target->multiprocessors),
                         ceil(threads / team_threads(team)));
  int room =
      (int)fmin(STATIC_SHARED_BYTES, 0.85 * target->shared_bytes / resident) - team->shared_bytes;
  if (team->dynamic_bytes) // tiles are declared, beside a state that leaves room for few blocks
    room = (int)smaller(STATIC_SHARED_BYTES - team->relay_bytes,
                        target->shared_bytes - KEPT_FOR_REDUCTIONS - team->shared_bytes);
  FOR_EACH (loop, loops) room -= scanning_bytes(team, team->loops[(*loop)->number].recurrence);
  bool may_stream =
      !team->is.is_grid && !is_odd(team) && (!team->nest->diverges || team->teams == 1);
  int left = 0, fetched = 0;
  FOR_EACH (loop, loops) {
    LoopPlan *plan = &team->loops[(*loop)->number];
    plan->is_unrolled = !plan->recurrence && must_be_unrolled(team, *loop);
    left += may_stream && !plan->is_unrolled && may_gain_by_streams(team, *loop);
  }
  if (left) team->movers = count_movers(team);
  FOR_EACH (loop, loops) {
    LoopPlan *plan = &team->loops[(*loop)->number];
    if (left && !plan->is_unrolled) plan->feed = plan_feed(team, *loop, room / left);
    if (plan->recurrence && !plan->feed.streams.count) return false;
    left -= left && !plan->is_unrolled && may_gain_by_streams(team, *loop);
    room -= tile_bytes(team, &plan->feed);
    team->shared_bytes += tile_bytes(team, &plan->feed);
    fetched = (int)larger(fetched, fetched_registers(team, &plan->feed));
  }
  if (!has_streams(team)) team->movers = 1;
  team->registers += fetched;
  return true;
}

int post_words(const Team *team) {
  int states = team->loops->recurrence->count;
  return 1 + states * (states + 1);
}

// Every segment runs the statements around the loop, so those must keep off what it stores.
static bool can_segment(const Team *team) {
  const Nest *nest = team->nest;
  bool is_after = false;
  FOR_EACH (step, nest->steps) {
    is_after |= step->pass != NULL;
    Touches touches = touches_of(nest->c->ir, step);
    FOR_EACH (touch, touches) {
      const State *state = state_of(nest, touch->element->as.tensor);
      if (!state || home_of(team, state) != IN_MEMORY || step->reads_the_past) continue;
      if (!is_after || state->is_read || state->writers > 1) return false;
    }
  }
  return nest->loops.count == 1 && !nest->diverges;
}

static bool choose_segments(Team *team, const Step *loop) {
  Compilation *c = team->nest->c;
  double passes = typical_pass_count(c->ir, loop->passes);
  double wanted = (double)BUSY_THREADS * c->facts->target.multiprocessors / team_threads(team);
  team->segments =
      (int)fmin(wanted / typical_blocks(team), passes / team->is.members / SHORTEST_RUN);
  if (team->segments < 2 || !can_segment(team)) return false;
  const Expr *words =
      scaled(c->ir, count_blocks(team), (int64_t)team->segments * team->teams * post_words(team));
  words = shifted(c->ir, words, 1);
  team->zeroed = scratch_tensor(c, "board", TYPE_I64, 1, COPY_ARRAY(c->arena, &words, 1));
  return true;
}

bool make_team(const Nest *nest, TeamChoice choice, Team *team) {
  Arena *arena = nest->c->arena;
  *team = (Team){nest, choice, .movers = 1, .segments = 1,
                 .loops = NEW_ARRAY(arena, LoopPlan, nest->loops.count)};
  StepList loops = nest->loops;
  bool has_a_scan = false;
  for (int i = 0; choice.scans && i < loops.count; i++) {
    team->loops[i].recurrence = find_recurrence(nest, loops.items[i]);
    has_a_scan |= team->loops[i].recurrence != NULL;
  }
  team->visits = NEW_ARRAY(arena, Visits, nest->all.count);
  choose_block(team);
  if (nest->diverges && choice.scans) team->teams = (int)larger(WARP / choice.members, 1);
  // Threads that wait for each other must run the same loops.
  bool stays_in_step = !nest->diverges || (choice.parts == 1 && !is_odd(team) &&
                                           (choice.members == 1 || choice.members >= WARP));
  if (nest->diverges && choice.members > WARP) team->teams = 1;
  if (has_a_scan != choice.scans || !stays_in_step || !choose_homes(team)) return false;
  if (choice.is_segmented && !choose_segments(team, loops.items[0])) return false;
  if (choice.is_grid) {
    const Expr *words = ir_integer(nest->c->ir, 2);
    team->zeroed = scratch_tensor(nest->c, "roll", TYPE_I64, 1, COPY_ARRAY(arena, &words, 1));
  } else {
    choose_held_inputs(team);
  }
  return plan_loops(team, loops);
}
