#include "compiler/plan/absorb.h"

#include "compiler/plan/candidate.h"
#include "compiler/schedule/layout/absorbing.h"
#include "compiler/transform/absorb.h"

static StageList part_of(Arena *arena, StageList stages, const bool *taken, bool wanted) {
  StageList part = {0};
  for (int i = 0; i < stages.count; i++)
    if (taken[i] == wanted) PUSH(arena, part, stages.items[i]);
  return part;
}

StageList absorb_small_scatters(const Planner *planner, StageList stages) {
  Compilation *c = planner->c;
  bool *taken = NEW_ARRAY(c->arena, bool, stages.count);
  for (int i = 1; planner->fuses && i < stages.count; i++) {
    Stage map;
    if (!absorb_scatters(c, stages, i, &map, taken) || !absorbed_lets_fit(&map)) continue;
    map.schedule = &absorbing_schedule;
    StageList apart = part_of(c->arena, stages, taken, true);
    PUSH(c->arena, apart, stages.items[i]);
    if (!is_clear_gain(time_of_plan(planner, (StageList){&map, 1, 1}),
                       time_of_plan(planner, apart)))
      continue;
    stages = part_of(c->arena, stages, taken, false);
    i -= map.step_count;
    stages.items[i] = map;
  }
  return stages;
}
