#include "compiler/plan/launches.h"

#include "compiler/codegen/join.h"
#include "compiler/codegen/prune.h"
#include "compiler/codegen/unroll.h"
#include "compiler/cuda/names.h"
#include "compiler/ir/formula.h"
#include "compiler/ir/simplify.h"
#include "compiler/plan/direction.h"
#include "compiler/plan/estimate.h"
#include "compiler/plan/least.h"
#include "compiler/plan/overlap.h"
#include "compiler/plan/repeat.h"
#include "compiler/plan/report.h"
#include "compiler/plan/scratch.h"
#include "compiler/plan/share.h"

#include <string.h>

// Adds a launch for each range of run-time sizes, if the part's proposal has several. The first
// keeps the symbol, by which tuning may put one variant in the place of them all.
static bool add_by_size(Compilation *c, Part part, Names *names, PartsList *launches) {
  if (!part.proposal.by_size) return false;
  ProposalList proposals = part.proposal.by_size(c, &part.proposal);
  FOR_EACH (proposal, proposals) {
    if (proposal > proposals.items)
      part.symbol =
          launch_symbol(names, c->kernel->name, JOIN(c->arena, stage_name(&part.stage), "_fewer"));
    part.proposal = *proposal;
    PUSH(c->arena, *launches, (Parts){COPY_ARRAY(c->arena, &part, 1), 1, 1});
  }
  return proposals.count > 0;
}

// Names each launch, and gives its last part the variant that tuning has chosen.
static PartsList choose_launches(Compilation *c, StageList stages, Names *names) {
  PartsList shared = share_launches(c, stages), launches = {0};
  FOR_EACH (parts, shared) {
    Part *last = &parts->items[parts->count - 1];
    if (last->stage.passes) {
      PUSH(c->arena, launches, *parts);
      continue;
    }
    last->symbol = launch_symbol(names, c->kernel->name, stage_name(&last->stage));
    int variant = is_tunable(*parts) ? tuned_variant(c->facts, last->symbol) : 0;
    if (variant || last->stage.schedule)
      last->proposal = schedule_of(&last->stage)->propose(c, &last->stage, variant);
    if (!variant && parts->count == 1 && add_by_size(c, *last, names, &launches)) continue;
    if (last->proposal.zeroed) add_zeroing(c, &launches, last->proposal.zeroed);
    PUSH(c->arena, launches, *parts);
  }
  return launches;
}

static Function lower_parts(Compilation *c, Parts parts) {
  Function *functions = NEW_ARRAY(c->arena, Function, parts.count);
  const char **names = NEW_ARRAY(c->arena, const char *, parts.count);
  for (int i = 0; i < parts.count; i++) {
    const Part *part = &parts.items[i];
    functions[i] = schedule_of(&part->stage)->lower(c, &part->stage, &part->proposal);
    names[i] = stage_name(&part->stage);
  }
  if (parts.count == 1) return functions[0];
  return join_functions(c->ir, functions, names, parts.count, shared_block_threads(parts));
}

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

static const char *note_of(const Stage *stage) {
  return stage->refusal ? stage->refusal : stage->note;
}

static void add_other_part(Arena *arena, LaunchFacts *is, const Part *part) {
  const char *note = note_of(&part->stage);
  is->words = JOIN(arena, is->words, "; beside it ", part->proposal.words);
  if (note && !(is->note && strstr(is->note, note)))
    is->note = is->note ? JOIN(arena, is->note, "; ", note) : note;
  is->operations += part->proposal.cost.operations;
  is->bytes += part->proposal.cost.bytes;
  is->microseconds += part->proposal.cost.microseconds - LAUNCH_MICROSECONDS;
}

static Launch make_launch(Compilation *c, Parts parts, Names *names) {
  const Part *last = &parts.items[parts.count - 1];
  const Proposal *proposal = &last->proposal;
  const char *name = stage_name(&last->stage);
  Launch launch = {.function = lower_parts(c, parts),
                   .symbol =
                       last->symbol ? last->symbol : launch_symbol(names, c->kernel->name, name)};
  Function *function = &launch.function;
  if (proposal->runs) function->blocks = times(c->ir, function->blocks, proposal->runs);
  if (proposal->runs && function->most_blocks)
    function->most_blocks = times(c->ir, function->most_blocks, proposal->runs);
  prune(&launch.function.body);
  limit_unrolling(launch.function.body);
  const char *knob = proposal->knob ? proposal->knob : launch.symbol;
  bool has_variants = last->symbol && is_tunable(parts);
  const char *remarks = launch.function.remarks;
  launch.is = (LaunchFacts){
      .name = name,
      .schedule = schedule_of(&last->stage)->name,
      .words = JOIN(c->arena, proposal->words, remarks ? remarks : "",
                    proposal->runs ? proposal->own_values : ""),
      .note = note_of(&last->stage),
      .shortfall = shortfall_of(&c->facts->target, proposal->cost),
      .knob = knob,
      .parameters = JOIN(c->arena, proposal->words, proposal->details ? proposal->details : ""),
      .variant = has_variants ? tuned_variant(c->facts, knob) : 0,
      .variant_count = has_variants ? proposal->variant_count : 1,
      .tensor_cores = proposal->cost.tensor_cores,
      .operations = proposal->cost.operations,
      .bytes = proposal->cost.bytes,
      .microseconds = proposal->cost.microseconds};
  PUSH(c->arena, launch.stages, last->stage);
  for (const Part *part = parts.items; part < last; part++) {
    PUSH(c->arena, launch.stages, part->stage);
    add_other_part(c->arena, &launch.is, part);
  }
  return launch;
}

static void add_launches(Compilation *c, StageList stages, Names *names, LaunchList *launches);

static void add_loop(Compilation *c, const Stage *loop, Names *names, LaunchList *launches) {
  int first = launches->count;
  add_launches(c, stage_body(loop), names, launches);
  for (Launch *launch = launches->items + first; launch < launches->items + launches->count;
       launch++) {
    launch->is.operations *= typical_passes(loop);
    launch->is.bytes *= typical_passes(loop);
    launch->is.microseconds *= typical_passes(loop);
  }
  Launch *head = &launches->items[first], inner = *head;
  head->repeats = (__typeof__(head->repeats)){0};
  PUSH(c->arena, head->repeats, (Repeat){loop, launches->count - first});
  FOR_EACH (repeat, inner.repeats) PUSH(c->arena, head->repeats, *repeat);
}

static void add_launches(Compilation *c, StageList stages, Names *names, LaunchList *launches) {
  PartsList chosen = choose_launches(c, stages, names);
  alternate_directions(c, chosen);
  FOR_EACH (parts, chosen) {
    if (parts->items[0].stage.passes)
      add_loop(c, &parts->items[0].stage, names, launches);
    else
      PUSH(c->arena, *launches, make_launch(c, *parts, names));
  }
}

// Integer sums, maxima and minima come to the same in any order.
static bool may_vary(const Stage *stage) {
  for (int i = 0; i < stage->body_count; i++)
    if (may_vary(&stage->body[i])) return true;
  for (int i = 0; i < stage->step_count; i++)
    if (may_vary(&stage->steps[i])) return true;
  FOR_EACH (store, stage->stores)
    if (store->may_collide && (store->mode == STORE_SET ||
                               (store->combine == OP_SUM && type_is_float(store->value->type))))
      return true;
  return false;
}

void write_launches(const Candidate *candidate, Plan *plan) {
  Compilation *c = candidate->c;
  LaunchList launches = {0};
  Names *names = names_create(c->arena);
  add_launches(c, candidate->stages, names, &launches);
  const Expr *workspace = lay_out_scratch(c, launches);
  overlap_launches(c, launches);
  Text kernels = {.arena = c->arena};
  PlanLaunch *planned = NEW_ARRAY(c->arena, PlanLaunch, launches.count);
  for (int i = 0; i < launches.count; i++) {
    if (i) text_add(&kernels, "\n");
    planned[i] = cuda_function(c, launches, i, &kernels);
    planned[i].code_end = kernels.length;
    plan->arch_specific |= launches.items[i].function.arch_specific;
    FOR_EACH (stage, launches.items[i].stages) plan->may_vary |= may_vary(stage);
    plan->microseconds += planned[i].is.microseconds;
  }
  plan->kernels = text_string(&kernels);
  plan->launches = planned;
  plan->launch_count = launches.count;
  plan->workspace_bytes = formula_of(c->arena, workspace);
  plan->faults = c->faults.items;
  plan->fault_count = c->faults.count;
  if (!c->kernel->has_loops) {
    plan->operations = least_operations(c->ir, candidate->statements);
    plan->bytes = least_bytes(c->ir, candidate->statements);
  }
  plan->report = report_plan(c, launches, workspace, plan);
  plan->stages = text_string(&candidate->trace);
}
