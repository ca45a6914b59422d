#include "compiler/schedule/loop/schedule.h"

#include "compiler/ir/linear.h"
#include "compiler/ir/range.h"
#include "compiler/schedule/loop/dealing.h"
#include "compiler/schedule/loop/estimate.h"
#include "compiler/schedule/loop/lower.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/digits.h"
#include "runtime/base/text.h"

#include <math.h>
#include <stdlib.h>

enum {
  LARGEST_TEAM = 1024,
  SMALLEST_SCAN = 8,
  LARGEST_SCAN = 256,
  GRID_BLOCK = 512,
  MOST_SIDE_BY_SIDE = 4,
  SPARED_AXIS = 32,
  LARGEST_ODD_TEAM = 256,
  MOST_GROUPS = 4,
  MOST_VARIANTS = 8,
};

typedef struct {
  LIST(Team) teams;       // the fastest first
  const TeamChoice *like; // if not null, only teams of about this kind are tried
} Choices;

static void try_team(const Nest *nest, TeamChoice choice, Choices *choices) {
  Team team;
  const TeamChoice *like = choices->like;
  if (like && (choice.members > 2 * like->members || 2 * choice.members < like->members ||
               choice.parts > like->parts || choice.is_segmented > like->is_segmented))
    return;
  if (!make_team(nest, choice, &team)) return;
  estimate_team(&team);
  PUSH(nest->c->arena, choices->teams, team);
  // Of two that are all but equal, the one that was tried first is the simpler.
  double margin = choice.parts > 1 ? 0.98 : 0.99;
  Team *place = &choices->teams.items[choices->teams.count - 1];
  for (; place > choices->teams.items &&
         team.cost.microseconds < margin * place[-1].cost.microseconds;
       place--)
    *place = place[-1];
  *place = team;
}

// A thread for each point, where a power of two would leave many idle.
static void try_odd_team(const Nest *nest, int group, double points, Choices *choices) {
  if (points < LARGEST_ODD_TEAM && points < 0.85 * power_of_two_for(points, LARGEST_TEAM))
    try_team(nest, (TeamChoice){(int)points, 1, .group = group}, choices);
}

static void try_group(const Nest *nest, int group, int fewest, double most, Choices *choices) {
  const Expr *last = nest->axes.count ? axis_extent(nest->axes.items[nest->axes.count - 1]) : NULL;
  int most_parts =
      last ? (int)smaller(INT64_C(1) << smaller(known_zeros(last), 8), MOST_SIDE_BY_SIDE) : 1;
  int largest = power_of_two_for(most, LARGEST_TEAM);
  for (int members = fewest; members <= largest; members *= 2)
    try_team(nest, (TeamChoice){members, 1, .group = group}, choices);
  if (group != NO_GROUP) try_odd_team(nest, group, most, choices);
  // Several parts to a team are tried only for the best so far, with as much to a thread or more.
  if (!choices->teams.count || choices->teams.items->nest != nest) return;
  TeamChoice best = choices->teams.items->is;
  for (int parts = 2; parts <= most_parts && best.group == group && !is_odd(choices->teams.items);
       parts *= 2)
    for (int members = best.members; members <= smaller(best.members * parts, largest);
         members *= 2)
      try_team(nest, (TeamChoice){members, parts, .group = group}, choices);
}

// How many threads the largest statement could keep busy.
static double most_points(const Nest *nest, Steps steps) {
  double most = 1;
  FOR_EACH (step, steps) {
    double points = step->pass ? most_points(nest, step->body)
                               : typical_points(nest->c->ir, step->store.indices);
    ExprList nodes = step->pass ? (ExprList){0} : walk(nest->c->arena, step->store.value);
    FOR_EACH (node, nodes)
      if (is_reduction(*node))
        points = fmax(points, typical_extent(nest->c->ir, reduction_index(*node)));
    most = fmax(most, points);
  }
  return most;
}

// The most runs that a statement with a reduction has.
static double most_runs(const Nest *nest) {
  double most = 1;
  FOR_EACH (step, nest->all) {
    const Store *store = &(*step)->in_runs;
    if (store->indices.count && store->value->nesting)
      most = fmax(most, typical_extent(nest->c->ir, store->indices.items[0]));
  }
  return most;
}

static void try_teams(const Nest *nest, Choices *choices) {
  try_group(nest, NO_GROUP, 1, 1, choices);
  int groups[MOST_GROUPS], count = 0;
  FOR_EACH (state, nest->states) {
    for (int d = state->is_read && own_elements(state) ? state->tensor->rank : 0; d-- > 0;) {
      bool is_new = count < MOST_GROUPS && is_own_dimension(state, d);
      for (int i = 0; i < count; i++) is_new &= groups[i] != state->groups[d];
      if (!is_new) continue;
      groups[count++] = state->groups[d];
      try_group(nest, state->groups[d], 2, (double)state->tensor->shape[d]->range.low, choices);
    }
  }
  try_group(nest, NO_GROUP, 4, most_points(nest, nest->steps), choices);
  try_odd_team(nest, NO_GROUP, most_runs(nest), choices);
  bool is_linear = false;
  FOR_EACH (loop, nest->loops) is_linear = is_linear || find_recurrence(nest, *loop);
  for (int members = SMALLEST_SCAN; is_linear && members <= LARGEST_SCAN; members *= 2)
    for (int segmented = 0; segmented <= (members >= WARP); segmented++)
      try_team(nest, (TeamChoice){members, 1, NO_GROUP, true, .is_segmented = segmented}, choices);
}

static bool has_triangles(const Nest *nest) {
  FOR_EACH (loop, nest->loops)
    if (has_a_triangular_count(nest, *loop)) return true;
  FOR_EACH (step, nest->all)
    FOR_EACH (touch, (*step)->touches)
      for (int d = 0; d < touch->element->count; d++)
        if (touch->element->args[d]->op == OP_INDEX && is_triangular(nest, touch->element->args[d]))
          return true;
  return false;
}

static void try_nest(const Nest *nest, Choices *choices) {
  if (!nest) return;
  try_teams(nest, choices);
  if (!has_triangles(nest)) return;
  Nest *written_out = COPY_ARRAY(nest->c->arena, nest, 1);
  written_out->writes_out_triangles = true;
  try_teams(written_out, choices);
}

// Gives the nest that fetches nothing, or null.
static const Nest *try_parts(Compilation *c, const Region *region, PartKinds kinds,
                             Choices *choices) {
  const Nest *nest = find_nest(c, region, kinds, false);
  try_nest(nest, choices);
  if (nest && nest->axes.count) try_nest(find_nest(c, region, kinds, true), choices);
  return nest;
}

static bool has_short_and_long_axes(const Nest *nest) {
  int short_axes = 0;
  FOR_EACH (axis, nest->axes) short_axes += axis_extent(*axis)->range.high <= SHORT_AXIS;
  return short_axes && short_axes < nest->axes.count;
}

static const char *homes_in_words(const Team *team) {
  static const char *const homes[] = {"memory", "shared memory", "registers"};
  Text text = {.arena = team->nest->c->arena};
  for (int home = IN_REGISTERS; home >= IN_MEMORY; home--) {
    int count = 0;
    FOR_EACH (state, team->nest->states)
      if (state->is_read && (int)home_of(team, state) == home) count++;
    if (count) text_printf(&text, "%s%s", text.length ? " and " : ", state in ", homes[home]);
  }
  return text_string(&text);
}

static const char *team_in_words(const Stage *stage, const Team *team) {
  Text text = {.arena = team->nest->c->arena};
  bool is_a_chain = !stage->loop;
  text_add(&text, team->is.scans ? "loop as a scan, " : is_a_chain ? "chain, " : "loop, ");
  if (team->segments > 1) text_printf(&text, "in %d segments, ", team->segments);
  if (team->is.is_grid)
    text_add(&text, "all blocks in step");
  else
    text_printf(&text, "%d thread%s to ", team->is.members, team->is.members > 1 ? "s" : "");
  if (!team->is.is_grid)
    text_printf(&text, team->is.parts > 1 ? "%d parts" : "a part", team->is.parts);
  text_add(&text, homes_in_words(team));
  if (team->nest->has_wavefronts) text_add(&text, ", by diagonals");
  if (team->nest->fetches) text_add(&text, ", slices on chip");
  if (team->nest->writes_out_triangles) text_add(&text, ", triangles written out");
  int chunk = 0;
  for (int i = 0; i < team->nest->loops.count; i++)
    chunk = (int)larger(chunk, team->loops[i].feed.passes);
  if (chunk) text_printf(&text, ", chunks of %d passes", chunk);
  return text_string(&text);
}

static Proposal propose(Compilation *c, const Stage *stage, int variant) {
  const Choices *choices = stage->form;
  int count = (int)smaller(choices->teams.count, MOST_VARIANTS);
  const Team *team = &choices->teams.items[variant < count ? variant : 0];
  return (Proposal){.parameters = team,
                    .words = team_in_words(stage, team),
                    .details = arena_printf(c->arena, ", group %d of %d axes", team->is.group,
                                            team->nest->axes.count),
                    .variant_count = count,
                    .cost = team->cost,
                    .zeroed = team->zeroed};
}

static Function lower(Compilation *c, const Stage *stage, const Proposal *proposal) {
  (void)c, (void)stage;
  return lower_nest(proposal->parameters);
}

static const Schedule loop_schedule = {"loop", .propose = propose, .lower = lower};

bool offer_one_launch(Compilation *c, const Region *region, bool is_needed, const Stage *like,
                      Stage *stage) {
  Choices *choices = NEW(c->arena, Choices);
  if (like) choices->like = &((const Choices *)like->form)->teams.items->is;
  StageList in_digits = split_into_digits(c, region->statements, region->outside);
  if (in_digits.count)
    try_parts(c, &(Region){in_digits, region->outside, region->depth}, PARTS_OF_TENSORS, choices);
  const Nest *nest = try_parts(c, region, PARTS_OF_TENSORS, choices);
  bool spares_last = nest && nest->axes.count > 1 &&
                     axis_extent(nest->axes.items[nest->axes.count - 1])->range.high <= SPARED_AXIS;
  if (spares_last) nest = try_parts(c, region, PARTS_BUT_A_SHORT_AXIS, choices);
  if (nest && has_short_and_long_axes(nest)) try_parts(c, region, PARTS_OF_LONG_AXES, choices);
  try_parts(c, region, PARTS_OF_PASSES, choices);
  try_parts(c, region, PARTS_IN_WAVEFRONTS, choices);
  const Nest *whole = is_needed ? find_nest(c, region, PARTS_NONE, false) : NULL;
  if (whole) try_team(whole, (TeamChoice){GRID_BLOCK, 1, NO_GROUP, .is_grid = true}, choices);
  *stage = (Stage){.schedule = &loop_schedule,
                   .form = choices,
                   .body = region->statements.items,
                   .body_count = region->statements.count};
  FOR_EACH (statement, region->statements)
    if (!stage->loop) stage->loop = statement->loop;
  return choices->teams.count;
}
