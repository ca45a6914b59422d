#include "compiler/schedule/attention/core.h"

#include "compiler/ir/simplify.h"
#include "compiler/schedule/attention/factor.h"
#include "compiler/stage/domain.h"

enum { DEEPEST = 4 };

static void sort_factors(Ir *ir, const Expr *expr, const Expr *key, Dot *dot, int depth) {
  const Expr *feature = reduction_index(dot->dot), *const *args = expr->args;
  if (!depends(expr, feature)) {
    dot->scale = product_of(ir, dot->scale, expr);
  } else if (expr->op == OP_MULTIPLY && depth < DEEPEST) {
    sort_factors(ir, args[0], key, dot, depth + 1);
    sort_factors(ir, args[1], key, dot, depth + 1);
  } else if (expr->op == OP_DIVIDE && depth < DEEPEST && !depends(args[1], feature)) {
    sort_factors(ir, args[0], key, dot, depth + 1);
    dot->scale =
        product_of(ir, dot->scale, simple(ir, OP_DIVIDE, ir_real(ir, expr->type, 1), args[1]));
  } else {
    const Expr **side = depends(expr, key) ? &dot->key : &dot->query;
    *side = product_of(ir, *side, expr);
  }
}

Dot find_dot(Ir *ir, const Expr *expr, const Expr *key) {
  ExprList nodes = walk_all(ir->arena, &expr, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    if ((*node)->op != OP_SUM || (*node)->type != TYPE_F32 || !depends(*node, key)) continue;
    Dot dot = {.dot = *node};
    sort_factors(ir, reduction_body(*node), key, &dot, 0);
    if (dot.query && dot.key) return dot;
  }
  return (Dot){0};
}

// Which reduction is the core: the one with most indices, and then a sum, since it may follow a
// running maximum.
static int precedence(const Expr *reduction) {
  return 2 * __builtin_popcountll(reduction->uses) + (reduction->op == OP_SUM);
}

Core find_core(Ir *ir, const Stage *stage) {
  Core best = {0};
  const Expr *value = stage->stores.items[0].value;
  ExprList nodes = walk_all(ir->arena, &value, value->nesting > 1, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    const Expr *expr = *node;
    if ((expr->op != OP_SUM && expr->op != OP_MAXIMUM) || expr->type != TYPE_F32) continue;
    if (best.reduction && precedence(expr) <= precedence(best.reduction)) continue;
    Dot dot = find_dot(ir, reduction_body(expr), reduction_index(expr));
    if (dot.dot) best = (Core){expr, dot};
  }
  return best;
}

// How many neighbours along `index` share their keys, or after how many the keys repeat; else 0.
static int64_t group_size(ExprList in_keys, const Expr *index) {
  FOR_EACH (node, in_keys) {
    const Expr *expr = *node, *end = index_end(index);
    if ((expr->op != OP_FLOOR_DIVIDE && expr->op != OP_MODULO) || expr->args[0] != index) continue;
    int64_t size = is_constant(expr->args[1]) ? expr->args[1]->as.value.integer : 0;
    if (size > 1 && is_constant(end) && end->as.value.integer % size == 0) return size;
  }
  return 0;
}

static Stage split_groups(Ir *ir, const Stage *stage) {
  ExprList in_keys = walk(ir->arena, find_core(ir, stage).dot.key);
  Reindexing to = reindexing_start(ir);
  FOR_EACH (row, stage->rows) {
    const Expr *zero = ir_integer(ir, 0);
    int64_t size = to.indices.count < MAX_RANK / 2 ? group_size(in_keys, *row) : 0;
    if (!size) {
      reindexing_keep(&to, *row);
      continue;
    }
    const Expr *groups = divided(ir, index_end(*row), size);
    const Expr *group = ir_index(ir, to.indices.count, zero, groups, "group");
    const Expr *member = ir_index(ir, to.indices.count + 1, zero, ir_integer(ir, size), "member");
    PUSH(ir->arena, to.indices, group);
    PUSH(ir->arena, to.indices, member);
    to.rewrite->images[(*row)->as.number] = plus(ir, scaled(ir, group, size), member);
  }
  return reindexing_apply(&to, stage, to.indices.count);
}

// The last index that the sum's terms have and its dot product lacks.
static const Expr *find_column(const Stage *stage, Core core) {
  const Expr *column = NULL, *key = reduction_index(core.reduction);
  FOR_EACH (row, stage->rows) {
    if (core.reduction->op == OP_SUM && depends(core.reduction, *row) &&
        !depends(core.dot.dot, *row) && !(key->needs & (*row)->uses))
      column = *row;
  }
  return column;
}

// The indices that the keys or the values depend on.
static Levels batch_levels(Ir *ir, Core core, const Expr *column) {
  Levels levels = core.dot.key->uses;
  const Expr *body = reduction_body(core.reduction);
  ExprList nodes = walk_all(ir->arena, &body, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_READ && depends(*node, column) &&
        depends(*node, reduction_index(core.reduction)))
      levels |= (*node)->uses;
  }
  return levels;
}

// The stage's rows: first those that the queries lack, then the rest as the queries' subscripts
// have them.
static ExprList in_query_order(Arena *arena, const Stage *stage, const Expr *query) {
  ExprList nodes = walk(arena, query), order = {0};
  FOR_EACH (row, stage->rows)
    if (!list_holds(&nodes, *row)) PUSH(arena, order, *row);
  FOR_EACH (node, nodes)
    if (list_holds(&stage->rows, *node)) PUSH(arena, order, *node);
  return order;
}

Stage order_axes(Ir *ir, const Stage *given, Attention *attention) {
  Stage stage = split_groups(ir, given);
  Core core = find_core(ir, &stage);
  if (!core.reduction) return stage;
  const Expr *column = find_column(&stage, core), *longest = NULL;
  Levels batch = batch_levels(ir, core, column);
  ExprList order = in_query_order(ir->arena, &stage, core.dot.query), queries = {0};
  Reindexing to = reindexing_start(ir);
  FOR_EACH (index, order) {
    if (*index == column) continue;
    if ((*index)->uses & batch) {
      reindexing_keep(&to, *index);
      continue;
    }
    PUSH(ir->arena, queries, *index);
    if (!longest || typical_extent(ir, *index) >= typical_extent(ir, longest)) longest = *index;
  }
  FOR_EACH (index, queries)
    if (*index != longest) reindexing_keep(&to, *index);
  if (longest) reindexing_keep(&to, longest);
  attention->query_axes = queries.count;
  attention->rows = to.indices;
  attention->rows.capacity = attention->rows.count;
  if (column) reindexing_keep(&to, column);
  attention->column = column ? to.indices.items[attention->rows.count] : NULL;
  return reindexing_apply(&to, &stage, to.indices.count);
}
