#include "compiler/plan/totals.h"

#include "compiler/plan/estimate.h"
#include "compiler/transform/merge.h"
#include "compiler/transform/totals.h"

enum { FURTHEST_PARTNER = 6 };

typedef struct {
  int along_at, down_at;
  Stage along, down;
  double gain;
} Pairing;

// The stage down the columns must be free to read at its partner's place, and to run after it.
static bool can_meet(Arena *arena, StageList stages, int along, int down) {
  for (int i = along + 1; i < down; i++)
    if (depends_on(arena, &stages.items[down], &stages.items[i])) return false;
  for (int i = down + 1; i <= along; i++)
    if (depends_on(arena, &stages.items[i], &stages.items[down])) return false;
  return true;
}

static void try_pairing(const Planner *planner, StageList stages, int along, int down,
                        Pairing *best) {
  Pairing pairing = {along, down, stages.items[along], stages.items[down], 0};
  if (!keep_totals(planner->c, &pairing.along, &pairing.down) ||
      !can_meet(planner->c->arena, stages, along, down))
    return;
  pairing.gain = stage_time(planner, &stages.items[along]) +
                 stage_time(planner, &stages.items[down]) - stage_time(planner, &pairing.along) -
                 stage_time(planner, &pairing.down);
  if (pairing.gain > best->gain) *best = pairing;
}

static void apply_pairing(StageList stages, const Pairing *pairing) {
  stages.items[pairing->along_at] = pairing->along;
  int at = pairing->down_at;
  for (; at < pairing->along_at; at++) stages.items[at] = stages.items[at + 1];
  stages.items[at] = pairing->down;
}

StageList share_column_reductions(const Planner *planner, StageList stages) {
  stages.items = COPY_ARRAY(planner->c->arena, stages.items, stages.count);
  stages.capacity = stages.count;
  for (int first = 0; first < stages.count && planner->fuses;) {
    Pairing best = {0};
    for (int other = first + 1; other < stages.count && other <= first + FURTHEST_PARTNER;
         other++) {
      try_pairing(planner, stages, first, other, &best);
      try_pairing(planner, stages, other, first, &best);
    }
    if (best.gain)
      apply_pairing(stages, &best);
    else
      first++;
  }
  return stages;
}
