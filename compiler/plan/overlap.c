#include "compiler/plan/overlap.h"

#include "compiler/codegen/wait.h"

// On each multiprocessor. A launch with more than this was measured to run slower if it took its
// places early than if it started as the blocks before it ended.
enum { MOST_EARLY_THREADS = 512 };

static bool is_light(const Compilation *c, const Launch *launch) {
  const Function *function = &launch->function;
  return function->blocks->range.high <=
         c->facts->target.multiprocessors * MOST_EARLY_THREADS / function->threads;
}

void overlap_launches(Compilation *c, LaunchList launches) {
  if (!target_has(&c->facts->target, HAS_LAUNCH_OVERLAP)) return;
  // The last launch of a loop is mostly followed by the first.
  const Launch **next = NEW_ARRAY(c->arena, const Launch *, launches.count);
  for (int i = 0; i < launches.count; i++) {
    Launch *launch = &launches.items[i];
    FOR_EACH (repeat, launch->repeats) next[i + repeat->launches - 1] = launch;
    if (!next[i] && i + 1 < launches.count) next[i] = launch + 1;
    launch->starts_early = i > 0 || launch->repeats.count;
    if (launch->starts_early)
      wait_for_earlier_launch(c, &launch->function, launch->stages.count > 1);
    if (next[i] && is_light(c, next[i])) let_next_launch_start(c, &launch->function);
  }
}
