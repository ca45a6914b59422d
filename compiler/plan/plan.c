#include "compiler/plan/plan.h"

#include "compiler/plan/launches.h"
#include "compiler/plan/search.h"
#include "compiler/transform/padding.h"
#include "compiler/transform/statistics.h"
#include "compiler/transform/unroll_loops.h"

enum { MOST_COPIES = 8 };

static const double WORTH_TWICE_THE_CODE = 0.92; // of the time

static void add_repeated_loops(Arena *arena, StageList stages, ExprList *counters) {
  FOR_EACH (stage, stages) {
    if (!stage->loop || !stage->passes) continue;
    PUSH(arena, *counters, stage->loop->counter);
    add_repeated_loops(arena, stage_body(stage), counters);
  }
}

// Each doubling of a loop's body must gain, for the next to be tried.
static tk_status try_unrolling(Ir *ir, const Kernel *kernel, const Facts *facts, Candidate *best) {
  ExprList counters = {0};
  add_repeated_loops(ir->arena, best->stages, &counters);
  for (int copies = 2; copies <= MOST_COPIES && counters.count; copies *= 2) {
    const Kernel *unrolled = unroll_loops(ir, kernel, counters, copies);
    if (!unrolled) break;
    Candidate other;
    double unfused_time;
    TRY(find_best_candidate(ir, unrolled, facts, &other, &unfused_time));
    if (!is_clear_gain(other.time, WORTH_TWICE_THE_CODE * best->time)) break;
    *best = other;
  }
  return TK_OK;
}

// `named` is the kernel with more lets, which the search may then store; or null.
static tk_status try_more_lets(Ir *ir, const Kernel *named, const Facts *facts, Candidate *best) {
  if (!named) return TK_OK;
  Candidate other;
  double unfused_time;
  TRY(find_best_candidate(ir, named, facts, &other, &unfused_time));
  if (is_clear_gain(other.time, best->time)) *best = other;
  return TK_OK;
}

tk_status plan_kernel(Ir *ir, const Kernel *kernel, const Facts *facts, Plan *plan) {
  Candidate best;
  *plan = (Plan){0};
  TRY(find_best_candidate(ir, kernel, facts, &best, &plan->unfused_microseconds));
  TRY(try_more_lets(ir, name_statistics(ir, kernel), facts, &best));
  TRY(try_more_lets(ir, name_padded_operands(ir, kernel), facts, &best));
  TRY(try_unrolling(ir, kernel, facts, &best));
  write_launches(&best, plan);
  return TK_OK;
}
