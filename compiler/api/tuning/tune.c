// Trying the schedules' candidates for one call, and keeping the fastest that is right.
#include "compiler/api/binding/memory.h"
#include "compiler/api/plans/table.h"
#include "compiler/api/tuning/record.h"
#include "compiler/api/tuning/rehearsal.h"
#include "runtime/base/text.h"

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
  tk_tuning result;
} Tuner;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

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

// Says whether there is time, and the wish, for another.
static bool tell(Tuner *tuner, tk_trial trial) {
  double spent = (now() - tuner->started) / tuner->options.seconds;
  double tried = (double)++tuner->result.tried / tuner->result.candidate_count;
  trial.progress = spent >= 1 ? 1 : spent > tried ? spent : tried;
  bool wanted = !tuner->options.hook || tuner->options.hook(&trial, tuner->options.context);
  return wanted && trial.progress < 1;
}

static tk_status try_candidate(Tuner *tuner, Arena *arena, tk_trial *trial) {
  const char *differing;
  TRY(plan_create(tuner->binding, tuner->context, trial->candidate, &tuner->trying));
  trial->report = JOIN(arena, tuner->trying->is.report);
  TRY(time_plan(tuner, tuner->trying, &trial->seconds));
  TRY(rehearsal_compare(&tuner->rehearsal, &differing));
  if (differing) return fail(TK_ERROR_INTERNAL, "its `%s` is not the default's", differing);
  if (trial->seconds >= tuner->result.best_seconds) return TK_OK;
  plan_destroy(tuner->best);
  tuner->best = tuner->trying;
  tuner->trying = NULL;
  tuner->result.best_seconds = trial->seconds;
  return TK_OK;
}

static tk_status try_candidates(Tuner *tuner, Arena *arena) {
  tk_trial trial = {.seconds = tuner->result.default_seconds, .report = tuner->usual->is.report};
  while (tell(tuner, trial)) {
    trial = (tk_trial){.candidate = trial.candidate + 1, .report = ""};
    tk_status status = try_candidate(tuner, arena, &trial);
    plan_destroy(tuner->trying);
    tuner->trying = NULL;
    if (status == TK_ERROR_DEVICE_LOST || status == TK_ERROR_DRIVER || status == TK_ERROR_BOUNDS)
      return status;
    if (status == TK_OK) continue;
    trial.seconds = 0;
    trial.problem = JOIN(arena, failure_message());
  }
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
  tuner->result.winner = tuner->best->facts.candidate;
  return TK_OK;
}

static tk_status tune(Arena *arena, void *context) {
  Tuner *tuner = context;
  tk_tuning *result = &tuner->result;
  TRY(rehearsal_open(&tuner->rehearsal, arena, tuner->binding, tuner->args, tuner->count));
  TRY(plan_create(tuner->binding, tuner->context, 0, &tuner->usual));
  const Plan *usual = &tuner->usual->plan;
  result->candidate_count = usual->candidate_count > 1 ? usual->candidate_count : 1;
  TRY(time_plan(tuner, tuner->usual, &result->default_seconds));
  TRY(rehearsal_keep(&tuner->rehearsal));
  result->best_seconds = result->default_seconds;
  TRY(try_candidates(tuner, arena));
  if (tuner->best) TRY(confirm_best(tuner));

  tk_plan **winner = result->winner ? &tuner->best : &tuner->usual;
  result->saved = tuning_write(usual, tuner->usual->facts.target, result->winner, &(*winner)->plan);
  TRY(plans_replace(&tuner->kernel->plans, *winner));
  *winner = NULL;
  return TK_OK;
}

tk_status tk_tune(tk_kernel *kernel, const tk_arg *args, int count, tk_stream stream,
                  const tk_tune_options *options, tk_tuning *tuning) {
  Scope scope;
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
