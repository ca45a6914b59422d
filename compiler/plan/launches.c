#include "compiler/plan/launches.h"

#include "compiler/codegen/prune.h"
#include "compiler/codegen/unroll.h"
#include "compiler/cuda/names.h"
#include "compiler/ir/formula.h"
#include "compiler/plan/estimate.h"
#include "compiler/plan/least.h"
#include "compiler/plan/report.h"
#include "compiler/plan/scratch.h"
#include "compiler/plan/slices.h"

// Faster instructions are not missed where mma.sync, at about a quarter of their rate, keeps up
// with memory.
static const char *shortfall_of(const Target *target, Cost cost) {
  double slower_rate = target->mma_rate / 4.0 * target->multiprocessors * target->megahertz;
  if (!cost.tensor_cores || !target_has(target, HAS_TCGEN05) ||
      cost.operations / slower_rate < cost.bytes / target->memory_rate)
    return NULL;
  return "tkc does not use this GPU's tcgen05 instructions, which are several times as fast as "
         "mma.sync";
}

static void add_launch(Compilation *c, Stage stage, Names *names, LaunchList *launches) {
  const Schedule *schedule = schedule_of(&stage);
  const char *symbol = launch_symbol(names, c->kernel->name, stage_name(&stage));
  Proposal proposal = schedule->propose(c, &stage, tuned_variant(c->facts, symbol));
  const char *knob = proposal.knob ? proposal.knob : symbol;
  if (proposal.zeroed) add_launch(c, zeroing_stage(c, proposal.zeroed), names, launches);
  Launch launch = {stage, schedule->lower(c, &stage, &proposal), .symbol = symbol};
  prune(&launch.function.body);
  limit_unrolling(launch.function.body);
  const char *remarks = launch.function.remarks;
  launch.is = (LaunchFacts){
      .name = stage_name(&stage),
      .schedule = schedule->name,
      .words = JOIN(c->arena, proposal.words, remarks ? remarks : ""),
      .note = stage.refusal ? stage.refusal : stage.note,
      .shortfall = shortfall_of(&c->facts->target, proposal.cost),
      .knob = knob,
      .parameters = JOIN(c->arena, proposal.words, proposal.details ? proposal.details : ""),
      .variant = tuned_variant(c->facts, knob),
      .variant_count = proposal.variant_count,
      .tensor_cores = proposal.cost.tensor_cores,
      .operations = proposal.cost.operations,
      .bytes = proposal.cost.bytes,
      .microseconds = proposal.cost.microseconds};
  PUSH(c->arena, *launches, launch);
}

static void add_loop(Compilation *c, const Stage *loop, Names *names, LaunchList *launches) {
  int first = launches->count;
  for (int i = 0; i < loop->body_count; i++) add_launch(c, loop->body[i], names, launches);
  for (Launch *launch = launches->items + first; launch < launches->items + launches->count;
       launch++) {
    launch->is.operations *= typical_passes(loop);
    launch->is.bytes *= typical_passes(loop);
    launch->is.microseconds *= typical_passes(loop);
  }
  launches->items[first].repeated = launches->count - first;
  launches->items[first].passes = loop->passes;
}

void write_launches(const Candidate *candidate, Plan *plan) {
  Compilation *c = candidate->c;
  LaunchList launches = {0};
  Names *names = names_create(c->arena);
  FOR_EACH (stage, candidate->stages) {
    if (stage->body)
      add_loop(c, stage, names, &launches);
    else
      add_launch(c, *stage, names, &launches);
  }
  const Expr *workspace = lay_out_scratch(c, launches);
  Text kernels = {.arena = c->arena};
  PlanLaunch *planned = NEW_ARRAY(c->arena, PlanLaunch, launches.count);
  for (int i = 0; i < launches.count; i++) {
    if (i) text_add(&kernels, "\n");
    planned[i] = cuda_function(c, launches, i, &kernels);
    plan->arch_specific |= launches.items[i].function.arch_specific;
    plan->microseconds += planned[i].is.microseconds;
  }
  plan->kernels = text_string(&kernels);
  plan->launches = planned;
  plan->launch_count = launches.count;
  plan->workspace_bytes = formula_of(c->arena, workspace);
  plan->faults = c->faults.items;
  plan->fault_count = c->faults.count;
  plan->operations = least_operations(c->ir, candidate->statements);
  plan->bytes = least_bytes(c->ir, candidate->statements);
  plan->report = report_plan(c, launches, workspace, plan);
  plan->stages = text_string(&candidate->trace);
}
