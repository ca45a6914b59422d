#include "compiler/schedule/backward/schedule.h"

#include "compiler/schedule/backward/hooks.h"
#include "compiler/schedule/backward/settle.h"
#include "compiler/schedule/backward/tiling.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/merge.h"
#include "runtime/base/text.h"

// Each sum is tried with each other, so this bounds the effort.
enum { MOST_SUMS = 64 };

typedef struct {
  Compilation *c;
  StageList given, normal; // the statements, and the same normalised if they reduce
  ScoreSums sums;
} BackwardSurvey;

// A backward pass, and where the statements go. Those that wait for it come after it.
typedef struct {
  Gathering gathering;
  bool *waits;
} BackwardGrouping;

static Stage reading_stage(Arena *arena, const ScoreSum *sum) {
  Stage stage = {0};
  const Expr *value = sum->whole ? sum->whole : sum->weight;
  PUSH(arena, stage.stores, (Store){.value = value, .condition = sum->guard});
  return stage;
}

static bool must_wait(const BackwardSurvey *survey, const bool *waits, int number,
                      const Stage *stage) {
  for (int i = 0; i < number; i++)
    if (waits[i] && depends_on(survey->c->arena, stage, &survey->given.items[i])) return true;
  return false;
}

// The reads of an old version are later turned to a copy, which the backward pass would not see.
static bool reads_overwritten(const BackwardSurvey *survey, const Stage *stage) {
  ExprList reads = stage_reads(survey->c->arena, stage);
  FOR_EACH (statement, survey->given)
    FOR_EACH (store, statement->stores)
      FOR_EACH (read, reads)
        if (store->target && store->target->previous == (*read)->as.tensor) return true;
  return false;
}

// Whether `sum` can be worked out ahead of all that waits. It loses a store that cannot.
static bool may_go_ahead(const BackwardSurvey *survey, const bool *waits, ScoreSum *sum) {
  const Stage *statement = &survey->given.items[sum->statement];
  Stage reading = reading_stage(survey->c->arena, sum);
  if (must_wait(survey, waits, sum->statement, statement) || reads_overwritten(survey, statement)) {
    sum->store.target = NULL;
    if (!sum->whole) return false;
  }
  return !must_wait(survey, waits, sum->statement, &reading) &&
         !reads_overwritten(survey, &reading);
}

// By statement, whether `sum` needs its results, however indirectly.
static const bool *find_needed(const BackwardSurvey *survey, const ScoreSum *sum) {
  Arena *arena = survey->c->arena;
  const Stage *given = survey->given.items, reading = reading_stage(arena, sum);
  bool *needed = NEW_ARRAY(arena, bool, survey->given.count);
  for (int i = sum->statement - 1; i >= 0; i--) {
    needed[i] = depends_on(arena, sum->whole ? &reading : &given[sum->statement], &given[i]);
    for (int later = i + 1; later < sum->statement && !needed[i]; later++)
      needed[i] = needed[later] && depends_on(arena, &given[later], &given[i]);
  }
  return needed;
}

// Sums join in the order of their statements.
static const char *group_around(const BackwardSurvey *survey, const ScoreSum *host,
                                BackwardGrouping *grouping) {
  Compilation *c = survey->c;
  Gathering *gathering = &grouping->gathering;
  const char *refusal = start_gathering(c, host, gathering);
  if (refusal) return refusal;
  bool *waits = grouping->waits = NEW_ARRAY(c->arena, bool, survey->given.count);
  const bool *needed = find_needed(survey, host);
  for (int i = 0; i < survey->given.count; i++) {
    bool has_member = false;
    FOR_EACH (it, survey->sums) {
      ScoreSum sum = *it;
      if (sum.statement != i || needed[i]) continue;
      bool goes_ahead = may_go_ahead(survey, waits, &sum);
      if (it == host && !goes_ahead) return "";
      if (it == host && !sum.store.target) gathering->members.items[0].sum.store.target = NULL;
      has_member |= it == host || (goes_ahead && gather_sum(c, gathering, &sum));
    }
    waits[i] = has_member || must_wait(survey, waits, i, &survey->given.items[i]);
  }
  return NULL;
}

// The bounds checks that follow a statement's store, without the rows that they do not look at.
static Stage checks_of(Ir *ir, Stage stage) {
  stage.stores.items++, stage.stores.capacity = --stage.stores.count;
  if (!stage.stores.count || stage.stores.items->indices.count > stage.rows.count) return stage;
  ExprList roots = stage_roots(ir->arena, &stage);
  Levels needed = 0;
  FOR_EACH (root, roots) needed |= (*root)->needs;
  Reindexing to = reindexing_start(ir);
  FOR_EACH (row, stage.rows)
    if ((*row)->uses & needed || index_end(*row)->range.low < 1) reindexing_keep(&to, *row);
  return reindexing_apply(&to, &stage, to.indices.count);
}

// What is left of statement number `number` once its members' `reads` stand for their sums.
static Stage remainder_of(const BackwardSurvey *survey, const Gathering *gathering,
                          const Expr *const *reads, int number) {
  Rewrite *replacing = rewrite_create(survey->c->ir);
  for (int i = 0; i < gathering->members.count; i++) {
    const ScoreSum *sum = &gathering->members.items[i].sum;
    if (sum->statement != number) continue;
    if (!reads[i]) return checks_of(survey->c->ir, survey->normal.items[number]);
    rewrite_as(replacing, sum->whole, reads[i]);
  }
  return replacing->has_settled ? stage_rewrite(replacing, &survey->normal.items[number])
                                : survey->given.items[number];
}

static StageList carry_out(const BackwardSurvey *survey, const BackwardGrouping *grouping,
                           TensorList *made) {
  Compilation *c = survey->c;
  const Gathering *gathering = &grouping->gathering;
  int last = 0;
  FOR_EACH (member, gathering->members)
    if (member->sum.statement > last) last = member->sum.statement;
  StageList stages = {0};
  for (int i = 0; i < last; i++)
    if (!grouping->waits[i]) PUSH(c->arena, stages, survey->given.items[i]);
  const Expr **reads = NEW_ARRAY(c->arena, const Expr *, gathering->members.count);
  settle_backward(c, gathering, made, &stages, reads);
  for (int i = 0; i < survey->given.count; i++) {
    if (i < last && !grouping->waits[i]) continue;
    Stage rest = remainder_of(survey, gathering, reads, i);
    bool has_moved_up = false;
    FOR_EACH (tensor, *made)
      has_moved_up |= stage_writes(&rest, *tensor) && is_filled(stages, *tensor);
    if (rest.stores.count && !has_moved_up) PUSH(c->arena, stages, rest);
  }
  return stages;
}

// Whether the statement may sum terms that have two dot products. Few others do.
static bool may_be_a_host(Arena *arena, const Stage *statement) {
  const Expr *value = statement->stores.items[0].value;
  bool is_update = statement->stores.items[0].mode == STORE_ATOMIC;
  if (statement->schedule || statement->body || value->nesting < 2 - is_update) return false;
  ExprList nodes = walk(arena, value);
  int dots = 0;
  FOR_EACH (node, nodes) dots += (*node)->op == OP_SUM && (*node)->type == TYPE_F32;
  return dots + is_update > DOTS;
}

static void find_sums(BackwardSurvey *survey) {
  for (int i = 0; i < survey->given.count && survey->sums.count < MOST_SUMS; i++) {
    const Stage *statement = &survey->given.items[i];
    Stage *normal = &survey->normal.items[i];
    if (statement->schedule || statement->body || !statement->stores.items[0].value->nesting)
      continue;
    *normal = normalise_domain(survey->c->ir, statement);
    if (normal->stores.count) find_score_sums(survey->c->ir, normal, i, &survey->sums);
  }
}

// Tables alone come last, since they may yet join a product.
static int worth_of(const BackwardGrouping *grouping) {
  const Gathering *gathering = &grouping->gathering;
  return gathering->members.count + (gathering->backward.sides->weight ? MOST_SUMS : 0);
}

// Fuses the set with the most sums. Of two as large, that with the later host usually keeps keys.
static bool fuse_one(Compilation *c, StageList *statements, TensorList *made) {
  bool has_host = false;
  FOR_EACH (statement, *statements) has_host |= may_be_a_host(c->arena, statement);
  if (!has_host) return false;
  BackwardSurvey survey = {c, *statements,
                           .normal.items = NEW_ARRAY(c->arena, Stage, statements->count)};
  find_sums(&survey);
  BackwardGrouping best = {0};
  FOR_EACH (host, survey.sums) {
    BackwardGrouping grouping = {0};
    const char *refusal = group_around(&survey, host, &grouping);
    if (!refusal && worth_of(&grouping) >= worth_of(&best)) best = grouping;
    if (refusal && *refusal)
      statements->items[host->statement].refusal =
          arena_printf(c->arena, "this is not fused attention, since %s", refusal);
  }
  if (best.waits) *statements = carry_out(&survey, &best, made);
  return best.waits;
}

StageList fuse_backward_passes(Compilation *c, StageList statements) {
  if (!target_has(&c->facts->target, HAS_MMA)) return statements;
  statements.items = COPY_ARRAY(c->arena, statements.items, statements.count);
  statements.capacity = statements.count;
  TensorList made = {0};
  while (fuse_one(c, &statements, &made)) continue;
  return statements;
}

static Proposal propose_backward(Compilation *c, const Stage *stage, int variant) {
  (void)variant;
  const Backward *backward = stage->form;
  return (Proposal){backward, describe_backward(c->arena, backward), 1,
                    .cost = backward_cost(c, backward, stage)};
}

static Function lower_proposal(Compilation *c, const Stage *stage, const Proposal *proposal) {
  (void)proposal;
  return lower_backward(c, stage->form);
}

const Schedule backward_schedule = {"backward", NULL, propose_backward, lower_proposal};
