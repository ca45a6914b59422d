// Tunes one call: turns each launch's knob in turn, with the others at their best so far, and keeps
// the fastest plan that is right.
#include "compiler/api/binding/memory.h"
#include "compiler/api/plans/log.h"
#include "compiler/api/plans/table.h"
#include "compiler/api/records/record.h"
#include "compiler/api/tuning/rehearsal.h"
#include "runtime/base/clock.h"
#include "runtime/base/text.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { DEFAULT_SECONDS = 10, FINAL_ROUNDS = 3 };
static const double SECONDS_A_TIMING = 0.02;
static const double WORTH_CHANGING = 0.99; // of the default's time; any more may be noise

typedef struct {
  tk_kernel *kernel;
  const Binding *binding;
  const tk_arg *args;
  int count;
  tk_tune_options options;
  Context *context;
  double started;

  Rehearsal rehearsal;
  tk_plan *usual, *trying, *best; // `best` is null while the default leads
  const tk_plan *running;
  Knobs knobs;  // of `best`, then the one that is being turned
  int leader;   // the candidate that `best` was
  bool goes_on; // there is time, and the wish, for another
  tk_tuning result;
} Tuner;

static tk_status reset(void *tuner) { return rehearsal_reset(&((Tuner *)tuner)->rehearsal); }

static tk_status run(void *context) {
  const Tuner *tuner = context;
  const Rehearsal *rehearsal = &tuner->rehearsal;
  return tk_plan_launch(tuner->running, rehearsal->args, rehearsal->count, rehearsal->stream);
}

// It leaves the plan's results in the rehearsal.
static tk_status time_plan(Tuner *tuner, const tk_plan *plan, double *seconds) {
  tk_job job = {sizeof job, run, reset, tuner, SECONDS_A_TIMING};
  tk_timing timing = {0};
  tuner->running = plan;
  tk_status status = tk_measure(tuner->rehearsal.device, &job, tuner->rehearsal.stream, &timing);
  *seconds = timing.median;
  return status;
}

static void tell(Tuner *tuner, tk_trial trial) {
  double spent = (now() - tuner->started) / tuner->options.seconds;
  double tried = (double)++tuner->result.tried / tuner->result.candidate_count;
  trial.progress = spent >= 1 ? 1 : spent > tried ? spent : tried;
  bool wanted = !tuner->options.hook || tuner->options.hook(&trial, tuner->options.context);
  tuner->goes_on = wanted && trial.progress < 1;
}

static Knob *turned_knob(const Tuner *tuner) { return &tuner->knobs.items[tuner->knobs.count - 1]; }

static tk_status try_candidate(Tuner *tuner, Arena *arena, tk_trial *trial) {
  const char *differing;
  TRY(plan_create(tuner->binding, tuner->context, &tuner->knobs, &tuner->trying));
  log_compilation(tuner->trying, NULL, "tuning");
  trial->report = JOIN(arena, tuner->trying->is.report);
  if (!launch_with_knob(&tuner->trying->plan, turned_knob(tuner)->name))
    return fail(TK_ERROR_INTERNAL, "with it, the planner takes another schedule");
  TRY(time_plan(tuner, tuner->trying, &trial->seconds));
  TRY(rehearsal_compare(&tuner->rehearsal, &differing));
  if (differing) return fail(TK_ERROR_INTERNAL, "its `%s` is not the default's", differing);
  if (trial->seconds >= tuner->result.best_seconds) return TK_OK;
  plan_destroy(tuner->best);
  tuner->best = tuner->trying;
  tuner->trying = NULL;
  tuner->leader = trial->candidate;
  tuner->result.best_seconds = trial->seconds;
  return TK_OK;
}

// Only a fault of the device or of the call's data ends the tuning. Any other rejects the trial.
static tk_status try_or_reject(Tuner *tuner, Arena *arena, tk_trial *trial) {
  tk_status status = try_candidate(tuner, arena, trial);
  plan_destroy(tuner->trying);
  tuner->trying = NULL;
  if (status == TK_OK || status == TK_ERROR_DEVICE_LOST || status == TK_ERROR_DRIVER ||
      status == TK_ERROR_BOUNDS)
    return status;
  trial->seconds = 0;
  trial->problem = JOIN(arena, failure_message());
  return TK_OK;
}

typedef LIST(LaunchFacts) Launches;

static int by_falling_time(const void *one, const void *other) {
  double gap =
      ((const LaunchFacts *)other)->microseconds - ((const LaunchFacts *)one)->microseconds;
  return (gap > 0) - (gap < 0);
}

// One for each knob. The slowest come first, in case the time runs out.
static Launches launches_to_tune(Arena *arena, const Plan *plan) {
  Launches launches = {0};
  for (int i = 0; i < plan->launch_count; i++) {
    const LaunchFacts *launch = &plan->launches[i].is;
    if (launch == launch_with_knob(plan, launch->knob)) PUSH(arena, launches, *launch);
  }
  if (launches.count) qsort(launches.items, launches.count, sizeof(LaunchFacts), by_falling_time);
  return launches;
}

typedef struct {
  const Tuner *tuner;
  uint64_t parameters;
} Preview;

static tk_status hash_parameters(Arena *arena, void *context) {
  Preview *preview = context;
  Facts facts = preview->tuner->usual->facts;
  Plan plan;
  facts.knobs = preview->tuner->knobs;
  TRY(lower_binding(arena, preview->tuner->binding, &facts, &plan));
  const LaunchFacts *launch = launch_with_knob(&plan, turned_knob(preview->tuner)->name);
  if (launch) preview->parameters = hash_key(launch->parameters, strlen(launch->parameters));
  return TK_OK;
}

// At many sizes, several variants come to the same parameters. `seen` has a place for each.
static bool is_new_variant(const Tuner *tuner, uint64_t *seen) {
  Preview preview = {tuner, 0};
  int variant = turned_knob(tuner)->variant;
  if (with_arena(hash_parameters, &preview) != TK_OK) return true; // its trial will say why
  seen[variant] = preview.parameters;
  for (int earlier = 0; earlier < variant; earlier++)
    if (seen[earlier] == seen[variant]) return false;
  return true;
}

// Leaves the launch's knob at its best.
static tk_status tune_launch(Tuner *tuner, Arena *arena, const LaunchFacts *launch) {
  uint64_t *seen = NEW_ARRAY(arena, uint64_t, launch->variant_count);
  int best = 0;
  seen[0] = hash_key(launch->parameters, strlen(launch->parameters));
  PUSH(arena, tuner->knobs, (Knob){launch->knob, 0});
  Knob *knob = turned_knob(tuner);
  while (tuner->goes_on && ++knob->variant < launch->variant_count) {
    if (!is_new_variant(tuner, seen)) {
      tuner->result.candidate_count--;
      continue;
    }
    tk_trial trial = {.candidate = tuner->result.tried, .report = ""};
    TRY(try_or_reject(tuner, arena, &trial));
    if (tuner->leader == trial.candidate) best = knob->variant;
    tell(tuner, trial);
  }
  knob->variant = best;
  return TK_OK;
}

static tk_status try_candidates(Tuner *tuner, Arena *arena) {
  Launches launches = launches_to_tune(arena, &tuner->usual->plan);
  tuner->result.candidate_count = 1;
  FOR_EACH (launch, launches) tuner->result.candidate_count += launch->variant_count - 1;
  tell(tuner,
       (tk_trial){.seconds = tuner->result.default_seconds, .report = tuner->usual->is.report});
  FOR_EACH (launch, launches) TRY(tune_launch(tuner, arena, launch));
  return TK_OK;
}

// The least of many times is partly luck, and clocks drift, so the two meet again in turns.
static tk_status confirm_best(Tuner *tuner) {
  double usual = 0, best = 0, seconds;
  for (int round = 0; round < FINAL_ROUNDS; round++) {
    TRY(time_plan(tuner, tuner->usual, &seconds));
    usual += seconds / FINAL_ROUNDS;
    TRY(time_plan(tuner, tuner->best, &seconds));
    best += seconds / FINAL_ROUNDS;
  }
  tuner->result.default_seconds = tuner->result.best_seconds = usual;
  if (best >= WORTH_CHANGING * usual) return TK_OK;
  tuner->result.best_seconds = best;
  tuner->result.winner = tuner->leader;
  return TK_OK;
}

static tk_status tune(Arena *arena, void *context) {
  Tuner *tuner = context;
  tk_tuning *result = &tuner->result;
  TRY(rehearsal_open(&tuner->rehearsal, arena, tuner->binding, tuner->args, tuner->count));
  TRY(plan_create(tuner->binding, tuner->context, &tuner->knobs, &tuner->usual));
  log_compilation(tuner->usual, NULL, "tuning");
  TRY(time_plan(tuner, tuner->usual, &result->default_seconds));
  TRY(rehearsal_keep(&tuner->rehearsal));
  result->best_seconds = result->default_seconds;
  TRY(try_candidates(tuner, arena));
  if (tuner->best) TRY(confirm_best(tuner));

  tk_plan **winner = result->winner ? &tuner->best : &tuner->usual;
  result->saved = record_write(arena, record_key(arena, tuner->binding, &tuner->usual->facts),
                               record_of(arena, &tuner->usual->plan, &(*winner)->plan));
  TRY(plans_fix_shape(&tuner->kernel->plans, (Binding *)tuner->binding));
  TRY(plans_replace(&tuner->kernel->plans, *winner));
  *winner = NULL;
  return TK_OK;
}

tk_status tk_tune(tk_kernel *kernel, const tk_arg *args, int count, tk_stream stream,
                  const tk_tune_options *options, tk_tuning *tuning) {
  ContextScope scope;
  Arena arena = {0};
  REQUIRE(kernel);
  BINDING(binding, kernel);
  Tuner tuner = {kernel, &binding, args, count, .started = now(), .rehearsal.stream = stream};
  TRY(read_struct(&tuner.options, sizeof tuner.options, options, "tk_tune_options"));
  if (!(tuner.options.seconds >= 0)) return refuse(&binding, "the time to tune must be positive");
  if (!tuner.options.seconds) tuner.options.seconds = DEFAULT_SECONDS;
  TRY(sort_arguments(&binding, args, count));
  TRY(bind_for_gpu(&binding, EVERY_ROLE & ~ROLE_BIT(TK_OUTPUT), &tuner.rehearsal.device));
  TRY(require_own_memory(&binding));
  TRY(scope_enter(tuner.rehearsal.device, &scope));
  tuner.context = scope.context;
  tk_status status = arena_run(&arena, tune, &tuner);
  plan_destroy(tuner.usual);
  plan_destroy(tuner.trying);
  plan_destroy(tuner.best);
  rehearsal_close(&tuner.rehearsal);
  arena_free(&arena);
  TRY(scope_leave(&scope, status));
  return tuning ? write_struct(tuning, &tuner.result, sizeof tuner.result, "tk_tuning") : TK_OK;
}
