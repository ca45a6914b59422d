#include "compiler/schedule/loop/steps.h"

#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"

enum { LARGEST_TREE = 400, LONGEST_RUN = 12 };

static void add_steps(Arena *arena, Steps steps, StepList *list) {
  FOR_EACH (step, steps) {
    PUSH(arena, *list, step);
    add_steps(arena, step->body, list);
  }
}

StepList all_steps(Arena *arena, Steps steps) {
  StepList list = {0};
  add_steps(arena, steps, &list);
  return list;
}

static void add_reads(Arena *arena, ExprList roots, Levels visible, Touches *touches) {
  ExprList nodes = walk_all(arena, roots.items, roots.count, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_READ) PUSH(arena, *touches, (Touch){*node, visible, false});
    if (!is_reduction(*node)) continue;
    const Expr *index = reduction_index(*node);
    const Expr *inner[] = {index_low(index), index_end(index), reduction_body(*node)};
    add_reads(arena, (ExprList){inner, 3, 3}, visible & (index->uses - 1), touches);
  }
}

Touches touches_of(Ir *ir, const Step *step) {
  if (step->touches.count) return step->touches;
  ExprList roots = {0};
  Touches touches = {0};
  if (step->pass)
    PUSH(ir->arena, roots, step->passes);
  else
    store_roots(ir->arena, &step->store, &roots);
  add_reads(ir->arena, roots, ~(Levels)0, &touches);
  if (step->store.target)
    PUSH(ir->arena, touches, (Touch){written_element(ir, &step->store), ~(Levels)0, true});
  return touches;
}

// 1 or 0; or -1 if the expression is too large to be searched as a tree.
static int finds_in_tree(const Expr *expr, const Expr *leaf, int *budget) {
  if (expr == leaf || expr->id < leaf->id) return expr == leaf;
  if (--*budget < 0) return -1;
  for (int i = 0; i < expr->count; i++) {
    int found = finds_in_tree(expr->args[i], leaf, budget);
    if (found) return found;
  }
  return 0;
}

bool mentions(Arena *arena, const Expr *expr, const Expr *leaf) {
  int budget = LARGEST_TREE, found = finds_in_tree(expr, leaf, &budget);
  if (found >= 0) return found;
  ExprList nodes = walk(arena, expr);
  FOR_EACH (node, nodes) {
    if (*node == leaf) return true;
    if ((*node)->op == OP_INDEX &&
        (mentions(arena, index_low(*node), leaf) || mentions(arena, index_end(*node), leaf)))
      return true;
  }
  return false;
}

bool reads_state(const Nest *nest, const Expr *expr) {
  ExprList nodes = walk(nest->c->arena, expr);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ && state_of(nest, (*node)->as.tensor)) return true;
  return false;
}

const Expr *replace_leaf(Ir *ir, const Expr *expr, const Expr *leaf, const Expr *value) {
  Rewrite *replacing = rewrite_create(ir);
  rewrite_as(replacing, leaf, value);
  return rewrite(replacing, expr);
}

Store joined_store(Ir *ir, const Store *store) {
  FOR_EACH (index, store->indices)
    if ((*index)->needs != (*index)->uses) return *store;
  if (store->indices.count < 2) return *store;
  Reindexing to = reindexing_start(ir);
  reindexing_join(&to, store->indices.items, store->indices.count);
  Store joined = store_rewrite(to.rewrite, store);
  joined.indices = to.indices;
  return joined;
}

// A read counts for more the more indices it has, since lanes that read one element share a turn.
static int reuse_along(const Step *step, const Expr *index) {
  int reuse = 0;
  FOR_EACH (touch, step->touches) {
    Levels uses = touch->element->uses;
    if (!touch->writes && !(uses & touch->visible & index->uses))
      reuse += __builtin_popcountll(uses);
  }
  return reuse;
}

Store store_in_runs(Ir *ir, const Step *step) {
  const Store *store = &step->store;
  if (store->indices.count < 2 || step->joined.indices.count > 1) return (Store){0};
  const Expr *best = NULL;
  int most = 0;
  FOR_EACH (index, store->indices) {
    const Expr *extent = index_extent(ir, *index);
    int reuse =
        is_constant(extent) && extent->range.low <= LONGEST_RUN ? reuse_along(step, *index) : 0;
    if (reuse > most) best = *index, most = reuse;
  }
  if (!best) return (Store){0};
  ExprList others = {0};
  FOR_EACH (index, store->indices)
    if (*index != best) PUSH(ir->arena, others, *index);
  Reindexing to = reindexing_start(ir);
  reindexing_join(&to, others.items, others.count);
  reindexing_keep(&to, best);
  Store in_runs = store_rewrite(to.rewrite, store);
  in_runs.indices = to.indices;
  return in_runs;
}
