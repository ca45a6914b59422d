#include "compiler/plan/candidate.h"

#include "compiler/plan/absorb.h"
#include "compiler/plan/blockwise.h"
#include "compiler/plan/chains.h"
#include "compiler/plan/estimate.h"
#include "compiler/plan/fold.h"
#include "compiler/plan/in_place.h"
#include "compiler/plan/loops.h"
#include "compiler/plan/place.h"
#include "compiler/plan/share.h"
#include "compiler/plan/totals.h"
#include "compiler/schedule/backward/schedule.h"
#include "compiler/schedule/product/epilogue.h"
#include "compiler/schedule/rank/readers.h"
#include "compiler/stage/print.h"
#include "compiler/stage/ragged.h"
#include "compiler/stage/verify.h"
#include "compiler/transform/dead.h"
#include "compiler/transform/poison.h"

#include <math.h>

static StageList join_epilogues_pass(const Planner *planner, StageList stages) {
  if (!planner->fuses) return stages;
  stages = join_readers_of_ranks(planner->c, stages);
  StageList joined = join_epilogues(planner->c, stages);
  return joined.count < stages.count ? drop_joined_stores(planner->c, joined) : joined;
}

static StageList fuse_backward_pass(const Planner *planner, StageList stages) {
  return planner->fuses ? fuse_backward_passes(planner->c, stages) : stages;
}

static StageList drop_dead_stores_pass(const Planner *planner, StageList stages) {
  return drop_dead_stores(planner->c, stages);
}

static StageList poison_pass(const Planner *planner, StageList stages) {
  return poison_bad_gathers(planner->c, stages);
}

static const struct {
  const char *name;
  StageList (*run)(const Planner *planner, StageList stages);
} passes[] = {
    {"fuse backward passes", fuse_backward_pass},
    {"join epilogues", join_epilogues_pass},
    {"place statements", place_statements},
    {"join blocks to rows", join_blocks_to_rows},
    {"drop dead stores", drop_dead_stores_pass},
    {"share column reductions", share_column_reductions},
    {"split stages", split_stages},
    {"fold stages", fold_stages},
    {"protect what is overwritten", protect_what_is_still_read},
    {"poison bad gathers", poison_pass},
    {"absorb scatters", absorb_small_scatters},
};

static tk_status end_pass(Candidate *candidate, const char *name) {
  const Compilation *c = candidate->c;
  if (c->facts->explains) {
    Text graph = {.arena = c->arena};
    print_stages(&graph, c->kernel, candidate->stages);
    bool is_same = candidate->graph && !strcmp(candidate->graph, text_string(&graph));
    candidate->graph = text_string(&graph);
    text_printf(&candidate->trace, "%s, after `%s`:\n%s", c->kernel->name, name,
                is_same ? "  the same\n" : candidate->graph);
  }
  return verify_stages(c, candidate->stages, name);
}

tk_status run_passes(Candidate *candidate, const Planner *planner, StageList statements) {
  candidate->stages = statements;
  guess_ragged_lengths(candidate->c->ir, statements);
  for (int i = 0; i < COUNT_OF(passes); i++) {
    candidate->stages = passes[i].run(planner, candidate->stages);
    TRY(end_pass(candidate, passes[i].name));
  }
  return TK_OK;
}

double time_of_plan(const Planner *planner, StageList stages) {
  return launch_time(planner, stages) - time_saved_by_sharing(planner->c, stages);
}

tk_status make_candidate(Ir *ir, const Kernel *kernel, const Facts *facts, const Storing *storing,
                         Planner planner, Candidate *candidate) {
  Compilation *c = planner.c = NEW(ir->arena, Compilation);
  *c = (Compilation){ir, ir->arena, kernel, facts, .stored = stored_create(ir)};
  *candidate = (Candidate){c, .trace.arena = c->arena};
  TRY(specialise(c, storing, &candidate->stages));
  TRY(end_pass(candidate, "specialise"));
  candidate->statements = candidate->stages;
  if (planner.chains_must_beat) {
    StageList chained = form_chains(&planner, candidate->statements);
    candidate->time = INFINITY;
    if (!chained.count) return TK_OK;
    TRY(plan_loops(candidate, &planner, chained));
    TRY(end_pass(candidate, "form chains"));
  } else if (kernel->has_loops) {
    TRY(plan_loops(candidate, &planner, candidate->statements));
    TRY(end_pass(candidate, "plan loops"));
  } else {
    TRY(run_passes(candidate, &planner, candidate->statements));
  }
  candidate->time = time_of_plan(&planner, candidate->stages);
  return TK_OK;
}
