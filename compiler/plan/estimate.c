#include "compiler/plan/estimate.h"

#include "compiler/plan/in_place.h"
#include "compiler/schedule/layout/schedule.h"
#include "compiler/schedule/layout/splits.h"

#include <math.h>

enum { WALKS_FOR_AN_ESTIMATE = 16 };

// The likeliest split has been tuned, so another must beat this share of its estimate.
static const double TRUST_IN_THE_LIKELIEST = 0.92;

const Schedule *schedule_of(const Stage *stage) {
  return stage->schedule ? stage->schedule : &layout_schedule;
}

Stage zeroing_stage(Compilation *c, const Tensor *scratch) {
  Tensor *zeroed = arena_copy(c->arena, scratch, sizeof *scratch);
  zeroed->indices = spanning_indices(c->ir, scratch);
  zeroed->value = ir_integer(c->ir, 0);
  return defining_stage(c, zeroed);
}

static double whole_time(const Planner *planner, const Stage *stage, Proposal proposal) {
  if (!proposal.zeroed) return proposal.cost.microseconds + time_of_copies(planner, stage);
  Stage zeroing = zeroing_stage(planner->c, proposal.zeroed);
  return proposal.cost.microseconds +
         layout_schedule.propose(planner->c, &zeroing, 0).cost.microseconds;
}

typedef struct Division {
  Stage whole; // as it was when this was found
  StageList stages;
  double time;
  const Proposal *proposal; // of variant 0, if it is not divided and that is known
} Division;

static Division best_division(const Planner *planner, const Stage *stage);

static const Division *undivided(const Planner *planner, Stage *stage) {
  Ir *ir = planner->c->ir;
  ir->effort += (int64_t)WALKS_FOR_AN_ESTIMATE * stage_nodes(ir->arena, stage).count;
  ++*planner->estimates;
  Proposal proposal = schedule_of(stage)->propose(planner->c, stage, 0);
  Division whole = {*stage,
                    {stage, 1, 1},
                    whole_time(planner, stage, proposal),
                    COPY_ARRAY(planner->c->arena, &proposal, 1)};
  whole.stages.items = COPY_ARRAY(planner->c->arena, stage, 1);
  return COPY_ARRAY(planner->c->arena, &whole, 1);
}

static Division divide(const Planner *planner, const Stage *stage, const Split *split) {
  Arena *arena = planner->c->arena;
  Pieces pieces = {0};
  if (split->column)
    pieces = split_stage(planner->c, stage, *split);
  else
    PUSH(arena, pieces.done, *stage);
  Division division = {*stage, pieces.done, 0, NULL};
  FOR_EACH (piece, pieces.done) {
    piece->division = undivided(planner, piece);
    division.time += piece->division->time;
    if (!split->column) division.proposal = piece->division->proposal;
  }
  FOR_EACH (piece, pieces.rest) {
    Division own = best_division(planner, piece);
    FOR_EACH (launch, own.stages) PUSH(arena, division.stages, *launch);
    division.time += own.time;
  }
  return division;
}

static Division best_division(const Planner *planner, const Stage *stage) {
  Splits splits = propose_splits(planner->c, stage);
  Division best = divide(planner, stage, splits.list.items);
  double bar = TRUST_IN_THE_LIKELIEST * best.time;
  for (int i = 1; i < splits.list.count && is_clear_gain(splits.least_time, bar) &&
                  may_try_alternatives(planner);
       i++) {
    Division other = divide(planner, stage, &splits.list.items[i]);
    if (is_clear_gain(other.time, bar)) best = other, bar = other.time;
  }
  return best;
}

// Stores never change in place, so a stage that still has the same list is the same stage.
static bool is_current(const Stage *stage) {
  const Stage *then = stage->division ? &stage->division->whole : NULL;
  return then && then->stores.items == stage->stores.items &&
         then->stores.count == stage->stores.count;
}

Proposal likeliest_proposal(Compilation *c, const Stage *stage) {
  bool is_known = is_current(stage) && stage->division->proposal &&
                  stage->division->whole.groups == stage->groups &&
                  stage->division->whole.schedule == stage->schedule;
  return is_known ? *stage->division->proposal : schedule_of(stage)->propose(c, stage, 0);
}

double stage_time(const Planner *planner, Stage *stage) {
  if (!is_current(stage)) {
    Division best = best_division(planner, stage);
    stage->division = COPY_ARRAY(planner->c->arena, &best, 1);
  }
  return stage->division->time;
}

double total_time(const Planner *planner, StageList stages) {
  double time = 0;
  FOR_EACH (stage, stages) time += stage_time(planner, stage);
  return time;
}

double launch_time(const Planner *planner, StageList stages) {
  double time = 0;
  FOR_EACH (stage, stages) {
    if (!is_current(stage) || stage->division->stages.count > 1)
      stage->division = undivided(planner, stage);
    time += stage->division->time;
  }
  return time;
}

StageList split_stages(const Planner *planner, StageList stages) {
  StageList launches = {0};
  FOR_EACH (stage, stages) {
    stage_time(planner, stage);
    StageList pieces = stage->division->stages;
    if (pieces.count == 1) pieces.items = stage; // which may have gained a note
    FOR_EACH (piece, pieces) PUSH(planner->c->arena, launches, *piece);
  }
  return launches;
}
