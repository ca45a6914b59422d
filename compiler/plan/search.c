#include "compiler/plan/search.h"

#include "compiler/ir/range.h"
#include "compiler/plan/estimate.h"
#include "compiler/plan/least.h"
#include "compiler/plan/lets.h"
#include "compiler/plan/repeat.h"
#include "compiler/stage/domain.h"

#include <math.h>
#include <string.h>

// Beyond these, no alternative is tried. So planning takes time in proportion to a kernel's length.
enum {
  EFFORT_FOR_A_CANDIDATE = 300000,
  EFFORT_FOR_THE_SEARCH = 600000,
  EFFORT_FOR_CHAINS = 300000
};

// A chain's estimate is the rougher, so it must come to less than this share of the other plan's,
// and two launches less.
static const double CHAINED_SHARE = 0.75, CHAINED_GAIN = 2 * LAUNCH_MICROSECONDS;

// Even the unfused plan stores a let only if this share of it is read.
static const double MOSTLY_READ = 0.1;

typedef struct {
  LetGuess guess;
  bool is_stored;
  bool is_sliced;  // too large to store, so the unfused plan would store its reductions in slices
  bool is_rounded; // to 16 bits
  bool is_in_attention; // its scores, its weights, or their product before it is normalised
  double bytes;
} Let;

typedef struct {
  Ir *ir;
  const Kernel *kernel;
  const Facts *facts;
  Storing storing;
  Let *lets;       // by tensor number, as the candidate that is being made has them
  bool stores_all; // it stores each let that it can
  bool fuses;
  bool keeps_rows;         // see Planner
  double chains_must_beat; // likewise
  int estimates;
  int64_t most_effort;
  StageList refused; // those of any candidate that have a refusal
} Search;

static bool is_free(const Let *let) { return let->guess >= LET_LIKELY_INLINED; }

static bool is_reduced_for_each(Arena *arena, const Tensor *let) {
  if (!let->value->nesting) return false;
  ExprList nodes = walk_all(arena, &let->value, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes)
    if (is_reduction(*node) && __builtin_popcountll((*node)->uses) == let->rank) return true;
  return false;
}

static void mark_attention(Search *search, const Tensor *tensor) {
  Let *let = &search->lets[tensor->number];
  bool weighs = weighs_scores(search->ir->arena, tensor);
  let->is_in_attention |= weighs;
  FOR_EACH (node, search->storing.usage[tensor->number].nodes) {
    if ((*node)->op != OP_READ || (*node)->count != tensor->rank) continue;
    Let *read = &search->lets[(*node)->as.tensor->number];
    if (weighs && __builtin_popcountll((*node)->uses) == tensor->rank) read->is_in_attention = true;
    let->is_in_attention |= read->is_in_attention && !let->is_rounded && tensor->value->nesting > 2;
  }
}

static bool should_store(void *context, Compilation *c, const Tensor *tensor, double demand) {
  Search *search = context;
  Let *let = &search->lets[tensor->number];
  bool is_new = let->guess == LET_UNSEEN;
  let->guess = guess_for_let(c, tensor, &search->storing.usage[tensor->number], demand);
  let->bytes = tensor_bytes(c->ir, tensor);
  let->is_rounded = type_is_half(tensor->type);
  if (is_new) mark_attention(search, tensor);
  bool is_mostly_read = demand >= MOSTLY_READ * typical_points(c->ir, tensor->indices);
  let->is_sliced =
      let->guess == LET_NEVER_STORED && is_mostly_read && is_reduced_for_each(c->arena, tensor);
  if (!is_free(let))
    let->is_stored = let->guess == LET_ALWAYS_STORED;
  else if (search->stores_all)
    let->is_stored = is_mostly_read && !(search->fuses && let->is_in_attention);
  else if (is_new)
    let->is_stored = let->guess == LET_LIKELY_STORED;
  return let->is_stored;
}

static tk_status try_lets(Search *search, bool fuses, Candidate *candidate) {
  search->fuses = fuses;
  Planner planner = {.fuses = fuses,
                     .chains_must_beat = search->chains_must_beat,
                     .keeps_rows = search->keeps_rows,
                     .most_effort =
                         smaller(search->ir->effort + EFFORT_FOR_A_CANDIDATE, search->most_effort),
                     .estimates = &search->estimates};
  TRY(make_candidate(search->ir, search->kernel, search->facts, &search->storing, planner,
                     candidate));
  FOR_EACH (stage, candidate->stages)
    if (stage->refusal) PUSH(search->ir->arena, search->refused, *stage);
  return TK_OK;
}

static bool may_go_on(const Search *search) { return search->ir->effort < search->most_effort; }

typedef struct {
  Candidate candidate;
  Let *lets;
} Leader;

typedef LIST(double) Times;

static void list_times(Compilation *c, StageList stages, double passes, Times *times) {
  FOR_EACH (stage, stages) {
    if (stage->passes && stage->body_count)
      list_times(c, stage_body(stage), passes * typical_passes(stage), times);
    else
      PUSH(c->arena, *times, passes * likeliest_proposal(c, stage).cost.microseconds);
  }
}

// The time of the stages that two candidates have in common, whose error cancels between them.
static double common_time(const Candidate *a, const Candidate *b) {
  Times ours = {0}, theirs = {0};
  list_times(a->c, a->stages, 1, &ours);
  list_times(b->c, b->stages, 1, &theirs);
  double common = 0;
  FOR_EACH (our, ours)
    FOR_EACH (their, theirs) {
      if (*our != *their) continue;
      common += *their;
      *their = -1;
      break;
    }
  return common;
}

static bool is_clearly_faster(const Candidate *a, const Candidate *b) {
  if (a->time >= b->time || isinf(b->time)) return a->time < b->time;
  double common = common_time(a, b);
  return is_clear_gain(a->time - common, b->time - common);
}

// Keeps the candidate that the lets now give, if it is faster. The unfused one needs no margin.
static tk_status challenge(Search *search, Leader *leader, bool fuses, double *time) {
  Candidate candidate;
  TRY(try_lets(search, fuses, &candidate));
  *time = candidate.time;
  if (fuses ? is_clearly_faster(&candidate, &leader->candidate)
            : candidate.time < leader->candidate.time)
    *leader = (Leader){candidate, search->lets};
  search->lets = COPY_ARRAY(search->ir->arena, leader->lets, search->kernel->tensors.count);
  return TK_OK;
}

static double storing_time(const Search *search, const Let *let) {
  return round_trip_time(&search->facts->target, let->bytes);
}

// `least` is what the mathematics needs, which bounds what any change can gain.
static bool may_gain(const Search *search, const Let *let, double time, double least) {
  if (!is_free(let)) return false;
  double least_then = fmax(least, let->is_stored ? 0 : storing_time(search, let));
  return is_clear_gain(1.15 * least_then, time);
}

static tk_status reverse_choices(Search *search, Leader *leader, double least) {
  int count = search->kernel->tensors.count;
  for (int i = 0, unchanged = 0; unchanged < count && may_go_on(search); i = (i + 1) % count) {
    double before = leader->candidate.time, time;
    if (may_gain(search, &search->lets[i], before, least)) {
      search->lets[i].is_stored ^= true;
      TRY(challenge(search, leader, true, &time));
    }
    unchanged = leader->candidate.time < before ? 1 : unchanged + 1;
  }
  return TK_OK;
}

static tk_status try_storing_all(Search *search, Leader *leader, bool fuses, double *time) {
  search->stores_all = true;
  TRY(challenge(search, leader, fuses, time));
  search->stores_all = false;
  return TK_OK;
}

// Several rounded functions of one product can be its epilogue, but only if all of them are stored.
static tk_status try_storing_rounded(Search *search, Leader *leader, double least) {
  int count = search->kernel->tensors.count, changes = 0;
  for (Let *let = search->lets; let < search->lets + count; let++) {
    if (!let->is_rounded || let->is_stored || !may_gain(search, let, leader->candidate.time, least))
      continue;
    let->is_stored = true;
    changes++;
  }
  double time;
  if (changes > 1 && may_go_on(search)) return challenge(search, leader, true, &time);
  search->lets = COPY_ARRAY(search->ir->arena, leader->lets, count);
  return TK_OK;
}

// A map that has been merged into a grand total cannot keep the totals of columns for later stages.
static tk_status try_keeping_rows(Search *search, Leader *leader, double least) {
  double before = leader->candidate.time, time;
  if (leader->candidate.statements.count < 3 || !may_go_on(search) ||
      !is_clear_gain(1.3 * least, before))
    return TK_OK;
  search->keeps_rows = true;
  TRY(challenge(search, leader, true, &time));
  search->keeps_rows = leader->candidate.time < before;
  return TK_OK;
}

static double time_of_scratch(const Candidate *candidate) {
  double storing = 0;
  FOR_EACH (stage, candidate->stages)
    FOR_EACH (store, stage->stores)
      if (store->target && store->target->buffer->parameter < 0)
        storing += round_trip_time(&candidate->c->facts->target,
                                   tensor_bytes(candidate->c->ir, store->target));
  return storing;
}

// The time of scratch that is `spared` is no guess, so it needs no margin.
static double time_for_chains_to_beat(const Candidate *other, double spared) {
  return fmin(CHAINED_SHARE * other->time + (1 - CHAINED_SHARE) * fmax(spared, 0),
              other->time - CHAINED_GAIN);
}

// A let costs little on chip, so a chain starts with them all stored, and has a search of its own.
static tk_status try_chains(Search search, Leader *leader, double least) {
  double scratch = time_of_scratch(&leader->candidate);
  double to_beat = time_for_chains_to_beat(&leader->candidate, scratch);
  if (search.kernel->has_loops || least >= to_beat) return TK_OK;
  search.chains_must_beat = to_beat;
  search.storing.is_for_chains = true;
  search.storing.context = &search;
  search.most_effort = search.ir->effort + EFFORT_FOR_CHAINS;
  Leader chained = {{.time = INFINITY}, search.lets};
  search.lets = COPY_ARRAY(search.ir->arena, search.lets, search.kernel->tensors.count);
  double time;
  TRY(try_storing_all(&search, &chained, true, &time));
  if (time < 2 * to_beat) TRY(reverse_choices(&search, &chained, least));
  to_beat =
      time_for_chains_to_beat(&leader->candidate, scratch - time_of_scratch(&chained.candidate));
  if (chained.candidate.time < to_beat) *leader = chained;
  return TK_OK;
}

// The least that a plan could take which stores every let.
static double time_of_storing_all(const Search *search, int *count) {
  double time = 0;
  for (const Let *let = search->lets; let < search->lets + search->kernel->tensors.count; let++) {
    if (!is_free(let) || let->is_stored) continue;
    time += storing_time(search, let);
    ++*count;
  }
  return time;
}

static double time_of_slices(const Search *search) {
  double time = 0;
  for (const Let *let = search->lets; let < search->lets + search->kernel->tensors.count; let++)
    if (let->is_sliced) time = fmax(time, storing_time(search, let) / 2); // a mask may halve it
  return time;
}

// Once its scores are stored, attention no longer looks like it. Its writer still wants to know why
// it was not fused, which the candidate that inlined them has found.
static void recall_refusals(const Search *search, StageList stages) {
  FOR_EACH (refused, search->refused)
    FOR_EACH (stage, stages)
      if (!stage->refusal && stage->schedule && stage->schedule == refused->schedule &&
          strcmp(stage_name(stage), stage_name(refused)) == 0)
        stage->refusal = refused->refusal;
}

tk_status find_best_candidate(Ir *ir, const Kernel *kernel, const Facts *facts, Candidate *best,
                              double *unfused_time) {
  const Usage *usage = find_usage(ir->arena, kernel);
  Precision precision = find_precision(ir, kernel, usage);
  Search search = {ir,
                   kernel,
                   facts,
                   {usage, &precision, should_store, .context = &search},
                   .lets = NEW_ARRAY(ir->arena, Let, kernel->tensors.count)};
  search.most_effort = ir->effort + EFFORT_FOR_THE_SEARCH;
  Leader leader = {.lets = search.lets};
  TRY(try_lets(&search, true, &leader.candidate));
  const Candidate first = leader.candidate;
  search.lets = COPY_ARRAY(ir->arena, leader.lets, kernel->tensors.count);

  int free_lets = 0;
  double least = kernel->has_loops ? 0 : least_time(first.c, first.statements, false), time;
  if (least > first.time) least = 0; // it counts an inlined let's reductions at each of its reads
  bool storing_may_pay = fmax(least, time_of_storing_all(&search, &free_lets)) < first.time;
  TRY(try_storing_rounded(&search, &leader, least));
  if (storing_may_pay && free_lets > 1 && leader.candidate.time > 1.5 * least)
    TRY(try_storing_all(&search, &leader, true, &time));
  TRY(try_keeping_rows(&search, &leader, least));
  TRY(reverse_choices(&search, &leader, least));
  bool has_fused = free_lets || first.statements.count > 1 || search.estimates > 1;
  if ((storing_may_pay && has_fused && time_of_slices(&search) < first.time) || facts->explains)
    TRY(try_storing_all(&search, &leader, false, unfused_time));
  TRY(try_chains(search, &leader, least));
  *best = leader.candidate;
  recall_refusals(&search, best->stages);
  best->statements = first.statements;
  return TK_OK;
}
