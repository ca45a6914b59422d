#include "compiler/chain/claim.h"

#include "compiler/chain/core.h"
#include "compiler/chain/hooks.h"
#include "compiler/chain/matrix.h"
#include "compiler/chain/parts.h"
#include "compiler/chain/recognise.h"
#include "compiler/chain/tiling.h"
#include "compiler/fuse/domain.h"
#include "compiler/fuse/merge.h"
#include "compiler/ir/simplify.h"
#include "runtime/base/text.h"

enum { STAGES_LOOKED_BACK = 6 };

static void add_filling_stages(Compilation *c, TensorList made, StageList *pieces) {
  FOR_EACH (tensor, made) {
    Stage filling = defining_stage(c, *tensor);
    filling.note = "a chain reads this, and cannot work it out on the way";
    PUSH(c->arena, *pieces, filling);
  }
}

// A chain writes each element of a new tensor once.
static bool is_plain(const Stage *stage, Core core) {
  const Store *store = &stage->stores.items[0];
  return core.reduction && store->mode == STORE_SET && !store->target->previous &&
         is_integer(store->condition, 1) && store->indices.count == stage->rows.count &&
         core.reduction->uses == stage_row_levels(stage);
}

// Such a read would later be turned to a copy, behind the chain's back.
static bool reads_what_was_overwritten(Arena *arena, const Stage *stage, const StageList *placed) {
  ExprList reads = stage_reads(arena, stage);
  FOR_EACH (earlier, *placed)
    FOR_EACH (store, earlier->stores)
      FOR_EACH (read, reads)
        if (store->target && store->target->previous == (*read)->as.tensor) return true;
  return false;
}

static bool may_share(const void *a, const void *b) { return !a || !b || a == b; }

static bool has_same_middle(Ir *ir, const Chain *a, const Chain *b) {
  if (!are_same_lists(a->rows, b->rows) || a->query_axes != b->query_axes || a->key != b->key)
    return false;
  return a->queries.read == b->queries.read && a->keys.read == b->keys.read &&
         a->score == b->score && (a->rate == b->rate || !a->rate || !b->rate) &&
         are_same_keys(ir, a->taken, b->taken) && may_share(a->term, b->term) &&
         !(a->weight && b->weight) && a->tiling.groups == b->tiling.groups;
}

// The stage of an earlier chain that can do this one's work too, or null.
static Stage *find_host(Compilation *c, StageList *placed, const Chain *chain) {
  Stage own = chain_stage(c->ir, chain);
  for (int at = placed->count - 1; at >= 0 && at >= placed->count - STAGES_LOOKED_BACK; at--) {
    Stage *earlier = &placed->items[at];
    if (depends_on(c->arena, &own, earlier)) break;
    if (earlier->schedule && earlier->schedule->lower == lower_chain &&
        has_same_middle(c->ir, (const Chain *)earlier->schedule, chain))
      return earlier;
  }
  return NULL;
}

// `guest` takes on the work of `host`, and its parts.
static void join(Ir *ir, Chain *guest, const Chain *host) {
  Chain joined = *host;
  if (guest->rate) joined.rate = guest->rate;
  if (guest->term) joined.term = guest->term;
  if (guest->weight) {
    joined.weight = guest->weight;
    joined.guard = guest->guard;
    joined.values = guest->values;
    joined.column = guest->column;
    joined.tiling = guest->tiling;
  }
  if (guest->fault)
    joined.fault = host->fault ? simple(ir, OP_MAX, host->fault, guest->fault) : guest->fault;
  joined.results = guest->results;
  FOR_EACH (result, host->results) PUSH(ir->arena, joined.results, *result);
  *guest = joined;
}

// The chain's first result is the statement's, and is yet to be split.
static void schedule(Compilation *c, Chain *chain, Stage *host, StageList *pieces) {
  Ir *ir = c->ir;
  int parts = choose_parts(c, chain);
  chain->tiling.teams = choose_teams(c, chain, parts);
  parts = host ? 1 : parts / chain->tiling.teams;
  if (parts > 1)
    chain->part =
        ir_index(ir, chain->rows.count + 1, ir_integer(ir, 0), ir_integer(ir, parts), "part");
  Stage combining = {0};
  if (chain->part) {
    chain->results.count--, chain->results.capacity--;
    combining = combine_parts(c, chain, chain->results.items++);
  }
  chain->skeleton = (Skeleton){describe_chain(c->arena, chain), lower_chain};
  if (host)
    *host = chain_stage(ir, chain);
  else
    PUSH(c->arena, *pieces, chain_stage(ir, chain));
  if (chain->part) PUSH(c->arena, *pieces, combining);
}

static void forget(Compilation *c, TensorList made) {
  FOR_EACH (tensor, made) map_put(&c->stored, (*tensor)->value, NULL);
}

// Null if `stage` can be `chain`, which then lacks only its parts; otherwise why not.
static const char *refusal_of(Compilation *c, const StageList *placed, const Stage *stage,
                              Chain *chain, TensorList *made) {
  if (reads_what_was_overwritten(c->arena, stage, placed))
    return "it reads a tensor that has been overwritten since";
  const char *refusal = recognise_chain(c, stage, chain, made);
  if (refusal) return refusal;
  chain->tiling = choose_tiling(c, chain);
  return chain->tiling.rows ? NULL : "its tiles do not fit in shared memory";
}

// Makes two statements of one, if the first would be a chain.
static const char *store_the_core_first(Compilation *c, const StageList *placed, const Stage *stage,
                                        Core core, TensorList *made, StageList *pieces) {
  const Expr *scope[MAX_LEVELS] = {0};
  FOR_EACH (index, stage->stores.items[0].indices) scope[(*index)->as.number] = *index;
  const Expr *read = cut_out(c, core.reduction, scope, made);
  if (!read) return "its result has no size that is known before the launch";
  if (made->count) {
    Stage filling = defining_stage(c, made->items[0]);
    Stage trial = normalise_domain(c->ir, &filling);
    TensorList needed = {0};
    const char *refusal = trial.stores.count && is_plain(&trial, find_core(c->ir, &trial))
                              ? refusal_of(c, placed, &trial, NEW(c->arena, Chain), &needed)
                              : "its rows are not a box";
    forget(c, needed);
    if (refusal) return refusal;
    PUSH(c->arena, *pieces, filling);
  }
  Rewrite *replacing = rewrite_create(c->ir);
  rewrite_as(replacing, core.reduction, read);
  PUSH(c->arena, *pieces, stage_rewrite(replacing, stage));
  return NULL;
}

static const char *try_chain(Compilation *c, StageList *placed, const Stage *statement,
                             TensorList *made, StageList *pieces) {
  Stage own = *statement;
  bool is_checked = own.stores.count > 1 && own.stores.items[1].mode == STORE_FAULT &&
                    own.stores.items[1].indices.count == own.rows.count;
  own.stores.capacity = own.stores.count = 1 + is_checked;
  Chain *chain = NEW(c->arena, Chain);
  const char *refusal = refusal_of(c, placed, &own, chain, made);
  if (refusal) return refusal;
  // Groups do so much work for each key that a launch for the check hardly shows.
  if (chain->tiling.groups) chain->fault = NULL;
  Stage rest = {.rows = statement->rows};
  for (int i = chain->fault ? 2 : 1; i < statement->stores.count; i++)
    PUSH(c->arena, rest.stores, statement->stores.items[i]);
  Stage *host = made->count ? NULL : find_host(c, placed, chain);
  if (host) join(c->ir, chain, (const Chain *)host->schedule);
  add_filling_stages(c, *made, pieces);
  schedule(c, chain, host, pieces);
  if (rest.stores.count) PUSH(c->arena, *pieces, rest);
  return NULL;
}

bool recast_as_chain(Compilation *c, StageList *placed, Stage *statement, StageList *pieces) {
  // The keys, or the features, may have several indices.
  Stage joined = statement->stores.items[0].value->nesting > 2
                     ? join_nested_reductions(c->ir, statement)
                     : *statement;
  Core core = find_core(c->ir, &joined);
  if (!core.reduction) return false;
  TensorList made = {0};
  const char *refusal;
  if (narrow_type(core.dot.query) == TYPE_F32 || narrow_type(core.dot.key) == TYPE_F32)
    refusal = "the factors of its first product are not both f16 or bf16";
  else if (c->facts->target.arch < 80)
    refusal = "chains need sm_80 or later";
  else if (is_plain(&joined, core))
    refusal = try_chain(c, placed, &joined, &made, pieces);
  else
    refusal = store_the_core_first(c, placed, &joined, core, &made, pieces);
  if (!refusal) return true;
  forget(c, made);
  statement->note = arena_printf(c->arena, "this is not a fused chain, since %s", refusal);
  return false;
}
