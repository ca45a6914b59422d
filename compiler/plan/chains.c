#include "compiler/plan/chains.h"

#include "compiler/ir/simplify.h"
#include "compiler/plan/least.h"
#include "compiler/schedule/loop/links.h"
#include "compiler/schedule/loop/schedule.h"
#include "compiler/schedule/loop/steps.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/contract.h"
#include "compiler/transform/merge.h"

enum {
  MOST_STATEMENTS = 64, // of a kernel, after which no chain is looked for
  MOST_SEEDS = 4,
  FEWEST_PROBLEMS = 128,
  MOST_UPDATES_OF_AN_ELEMENT = 256,
};

// Of a multiprocessor's lanes, the share that a team turns into the mathematics' operations.
static const double USEFUL_SHARE = 0.5;

typedef struct {
  const Buffer *buffer;
  int dimension; // that the problems lie along; -1 if they all add to it
} Link;

typedef struct {
  Compilation *c;
  const Expr *problems; // how many
  LIST(Link) links;
  StageList before, members, after;
} Chain;

static const Link *link_of(const Chain *chain, const Tensor *tensor) {
  FOR_EACH (link, chain->links)
    if (link->buffer == tensor->buffer) return link;
  return NULL;
}

static bool keeps_to_its_slice(const Chain *chain, const Store *store, const Expr *index) {
  Touches touches = touches_of(chain->c->ir, &(Step){.store = *store});
  FOR_EACH (touch, touches) {
    const Link *link = link_of(chain, touch->element->as.tensor);
    if (link && (link->dimension < 0 || touch->element->args[link->dimension] != index ||
                 !(touch->visible & index->uses)))
      return false;
  }
  return true;
}

static int dimension_at(const Store *store, const Expr *index) {
  for (int d = 0; d < store->target->rank; d++)
    if (store->subscripts[d] == index && store->target->shape[d] == index_end(index)) return d;
  return -1;
}

// Updates that crowd into a few elements are left to the layouts, which keep private copies.
static bool suits_a_chain(const Chain *chain, const Store *store, const Expr *index) {
  Ir *ir = chain->c->ir;
  if (!store->target) return true;
  double elements = typical_points(ir, spanning_indices(ir, store->target));
  if (store->mode == STORE_ATOMIC)
    return typical_points(ir, store->indices) <= MOST_UPDATES_OF_AN_ELEMENT * elements;
  return dimension_at(store, index) >= 0;
}

// The statement's index that runs over the problems, or null.
static const Expr *find_problem(const Chain *chain, const Stage *statement) {
  FOR_EACH (index, statement->stores.items->indices) {
    bool suits = is_integer(index_low(*index), 0) && index_end(*index) == chain->problems;
    FOR_EACH (store, statement->stores)
      suits =
          suits && suits_a_chain(chain, store, *index) && keeps_to_its_slice(chain, store, *index);
    if (suits) return *index;
  }
  return NULL;
}

static bool is_too_much_work(const Planner *planner, const Stage *statement) {
  const Target *target = &planner->c->facts->target;
  Stage cheapest;
  if (!reorder_contractions(planner->c->ir, statement, &cheapest)) cheapest = *statement;
  return least_operations(planner->c->ir, (StageList){&cheapest, 1, 1}) >
         planner->chains_must_beat * USEFUL_SHARE * target->lanes * target->multiprocessors *
             target->megahertz;
}

static bool follows_any(Arena *arena, const Stage *statement, StageList earlier) {
  FOR_EACH (other, earlier)
    if (depends_on(arena, statement, other)) return true;
  return false;
}

// What cannot be a member goes ahead of the chain if it may, and otherwise behind it.
static void sort_statement(const Planner *planner, Chain *chain, const Stage *statement) {
  Arena *arena = chain->c->arena;
  bool is_late = follows_any(arena, statement, chain->after);
  const Expr *index = is_late || stage_has_rank(statement) || is_too_much_work(planner, statement)
                          ? NULL
                          : find_problem(chain, statement);
  if (!index) {
    is_late = is_late || follows_any(arena, statement, chain->members);
    StageList *side = is_late ? &chain->after : &chain->before;
    PUSH(arena, *side, *statement);
    return;
  }
  PUSH(arena, chain->members, *statement);
  FOR_EACH (store, statement->stores)
    if (store->target)
      PUSH(arena, chain->links,
           (Link){store->target->buffer,
                  store->mode == STORE_ATOMIC ? -1 : dimension_at(store, index)});
}

static Chain grow_chain(const Planner *planner, StageList statements, const Expr *problems) {
  Chain chain = {planner->c, .problems = problems};
  FOR_EACH (statement, statements) sort_statement(planner, &chain, statement);
  return chain;
}

static bool is_mixed_in_place(Ir *ir, const Stage *member, const Expr *read) {
  const Store *store = member->stores.items;
  return store->target && store->target->buffer == read->as.tensor->buffer &&
         read != ir_read(ir, read->as.tensor, store->subscripts);
}

// The bytes that the members hand to each other, or would have to copy before they replace them.
static double linked_bytes(const Chain *chain) {
  double bytes = 0;
  FOR_EACH (member, chain->members) {
    ExprList reads = stage_reads(chain->c->arena, member);
    FOR_EACH (read, reads)
      if (((*read)->as.tensor->kind != TENSOR_INPUT && link_of(chain, (*read)->as.tensor)) ||
          is_mixed_in_place(chain->c->ir, member, *read))
        bytes += tensor_bytes(chain->c->ir, (*read)->as.tensor);
  }
  return bytes;
}

// Each statement's longest index may be the one that counts the problems.
static ExprList find_seeds(Ir *ir, StageList statements) {
  ExprList seeds = {0};
  FOR_EACH (statement, statements) {
    const Expr *longest = NULL;
    FOR_EACH (index, statement->stores.items->indices)
      if (is_rectangular(ir->arena, *index) &&
          typical_extent(ir, *index) >
              (longest ? typical_extent(ir, longest) : FEWEST_PROBLEMS - 1))
        longest = *index;
    if (longest && seeds.count < MOST_SEEDS && !list_holds(&seeds, index_end(longest)))
      PUSH(ir->arena, seeds, index_end(longest));
  }
  return seeds;
}

// It has no members if there is none. Those that are found give up what they would repeat to
// statements of their own, which are sorted in turn.
static Chain find_best_chain(const Planner *planner, StageList statements) {
  Compilation *c = planner->c;
  ExprList seeds = find_seeds(c->ir, statements);
  Chain best = {c, .before = statements};
  double most = 0;
  FOR_EACH (seed, seeds) {
    Chain rough = grow_chain(planner, statements, *seed);
    if (!rough.members.count) continue;
    StageList linked = rough.before,
              members = make_links(c, rough.members, typical_value(c->ir, *seed));
    FOR_EACH (member, members) PUSH(c->arena, linked, *member);
    FOR_EACH (statement, rough.after) PUSH(c->arena, linked, *statement);
    Chain chain = grow_chain(planner, linked, *seed);
    double bytes = linked_bytes(&chain);
    if (bytes > most) best = chain, most = bytes;
  }
  return best;
}

static BufferList buffers_of(Arena *arena, StageList statements) {
  BufferList buffers = {0};
  FOR_EACH (statement, statements) {
    ExprList reads = stage_reads(arena, statement);
    FOR_EACH (read, reads) PUSH(arena, buffers, (*read)->as.tensor->buffer);
    FOR_EACH (store, statement->stores)
      if (store->target) PUSH(arena, buffers, store->target->buffer);
  }
  return buffers;
}

StageList form_chains(const Planner *planner, StageList statements) {
  Compilation *c = planner->c;
  StageList formed = {0};
  bool has_one = false;
  while (statements.count && statements.count <= MOST_STATEMENTS) {
    Chain chain = find_best_chain(planner, statements);
    Region region = {chain.members, .outside = buffers_of(c->arena, chain.after)};
    Stage launch;
    if (!chain.members.count || !offer_one_launch(c, &region, false, NULL, &launch)) break;
    FOR_EACH (statement, chain.before) PUSH(c->arena, formed, *statement);
    PUSH(c->arena, formed, launch);
    statements = chain.after;
    has_one = true;
  }
  FOR_EACH (statement, statements) PUSH(c->arena, formed, *statement);
  return has_one ? formed : (StageList){0};
}
