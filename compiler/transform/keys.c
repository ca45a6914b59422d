#include "compiler/transform/keys.h"

#include "compiler/ir/combiner.h"
#include "compiler/ir/linear.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/limit.h"

enum { MOST_SCATTERS = 8, MOST_CONJUNCTS = 16 };

// A nest of one reduction, of `term` where all of the `tests` hold and each key is its row.
typedef struct {
  ExprList indices, tests;
  const Expr *term;
  const Expr *keys[MAX_LEVELS]; // by the row's level
  Levels keyed, in_keys;
} KeyGrouping;

static bool is_flag(const Expr *expr) {
  while (expr->op == OP_CAST) expr = expr->args[0];
  return expr->type == TYPE_BOOL;
}

static const Expr *flag_in(const Expr *expr) {
  while (expr->type != TYPE_BOOL) expr = expr->args[0];
  return expr;
}

// Takes one condition off the term. A float times a flag has none, since 0 times NaN counts.
static const Expr *peel_condition(Ir *ir, Op op, const Expr **term) {
  const Expr *expr = *term, *const *args = expr->args;
  if (expr->op == OP_SELECT && args[2] == identity_of(ir, op, expr->type)) {
    *term = args[1];
    return args[0];
  }
  bool is_any = op == OP_MAXIMUM && expr->type == TYPE_BOOL;
  if (op != OP_SUM && !is_any) return NULL;
  if (is_flag(expr)) {
    *term = simple_cast(ir, is_any ? TYPE_I32 : expr->type, ir_integer(ir, 1));
    return flag_in(expr);
  }
  for (int i = 0; i < 2 && expr->op == OP_MULTIPLY && !type_is_float(expr->type); i++) {
    if (!is_flag(args[i])) continue;
    *term = args[!i];
    return flag_in(args[i]);
  }
  return NULL;
}

// The conditions that a term is taken under, each of which it then loses.
static ExprList peel_conditions(Ir *ir, Op op, const Expr **term) {
  ExprList pending = {0}, tests = {0};
  for (const Expr *it; (it = peel_condition(ir, op, term));) PUSH(ir->arena, pending, it);
  for (int i = 0; i < pending.count; i++) {
    const Expr *test = pending.items[i];
    if (test->op == OP_AND && pending.count < MOST_CONJUNCTS)
      for (int side = 0; side < 2; side++) PUSH(ir->arena, pending, test->args[side]);
    else
      PUSH(ir->arena, tests, test);
  }
  return tests;
}

// The data that `test` says `index` equals, or null.
static const Expr *key_for(Ir *ir, const Expr *test, const Expr *index) {
  if (test->op != OP_EQUAL || test->args[0]->type != TYPE_I64) return NULL;
  const Expr *gap = minus(ir, test->args[0], test->args[1]);
  Linear sum = linear_of(gap);
  int64_t sign = linear_factor(&sum, index);
  if (sign != 1 && sign != -1) return NULL;
  const Expr *key = minus(ir, index, scaled(ir, gap, sign));
  return !(key->needs & index->uses) && is_led_by_data(ir->arena, &key, 1) ? key : NULL;
}

// Whether the test gives one of the `rows` its key. No key may need a row that has one.
static bool take_key(Ir *ir, ExprList rows, const Expr *test, KeyGrouping *grouping) {
  FOR_EACH (row, rows) {
    const Expr *key = key_for(ir, test, *row);
    if (!key || (*row)->uses & (grouping->keyed | grouping->in_keys) ||
        key->needs & grouping->keyed)
      continue;
    grouping->keys[(*row)->as.number] = key;
    grouping->keyed |= (*row)->uses;
    grouping->in_keys |= key->needs;
    return true;
  }
  return false;
}

static bool find_grouping(Ir *ir, ExprList rows, const Expr *reduction, KeyGrouping *grouping) {
  *grouping = (KeyGrouping){.term = reduction};
  for (; grouping->term->op == reduction->op; grouping->term = reduction_body(grouping->term)) {
    if (!is_rectangular(ir->arena, reduction_index(grouping->term))) return false;
    PUSH(ir->arena, grouping->indices, reduction_index(grouping->term));
  }
  // The reduction's own index may have the level of a row that it lacks.
  rows.count = levels_above(reduction->needs);
  ExprList tests = peel_conditions(ir, reduction->op, &grouping->term);
  FOR_EACH (test, tests)
    if (!take_key(ir, rows, *test, grouping)) PUSH(ir->arena, grouping->tests, *test);
  return grouping->keyed && rows.count + grouping->indices.count <= MAX_RANK;
}

static bool has_atomic_form(const Expr *expr) {
  return expr->op == OP_SUM || expr->op == OP_MAXIMUM ||
         (expr->op == OP_MINIMUM && expr->type != TYPE_BOOL);
}

// Adds the stages that fill scratch with the reduction, and gives its read; or null.
static const Expr *scattered(Compilation *c, ExprList rows, const Expr *reduction,
                             const KeyGrouping *grouping, StageList *stages) {
  Ir *ir = c->ir;
  Type type = grouping->term->type;
  const Expr *nothing = simple_cast(ir, type, identity_of(ir, reduction->op, reduction->type));
  ExprList own = {0}, shape = {0}, subscripts = {0};
  Reindexing to = reindexing_start(ir);
  FOR_EACH (index, grouping->indices) reindexing_keep(&to, *index);
  FOR_EACH (row, rows) {
    if (!((*row)->uses & reduction->needs)) continue;
    PUSH(c->arena, own, *row);
    PUSH(c->arena, shape, index_end(*row));
    if (!((*row)->uses & grouping->keyed)) reindexing_keep(&to, *row);
  }
  Tensor *start = scratch_tensor(c, reduction->name ? reduction->name : "by_key", type, shape.count,
                                 shape.items);
  if (!fits_scratch(c, start)) return NULL;
  FOR_EACH (row, own) {
    const Expr **image = &to.rewrite->images[(*row)->as.number];
    if (!*image) *image = rewrite(to.rewrite, grouping->keys[(*row)->as.number]);
    PUSH(c->arena, subscripts, *image);
  }
  Store update = {STORE_ATOMIC,
                  reduction->op,
                  updated_scratch(c, start),
                  to.indices,
                  subscripts.items,
                  rewrite(to.rewrite, grouping->term),
                  tensor_holds(ir, start, subscripts.items),
                  .may_collide = true};
  FOR_EACH (test, grouping->tests)
    update.condition = both(ir, update.condition, rewrite(to.rewrite, *test));
  start->indices = spanning_indices(ir, start);
  Stage starting = defining_stage(c, start), updating = {.note = "each term goes to its key's row"};
  starting.stores.items[0].value = nothing;
  PUSH(c->arena, updating.stores, update);
  PUSH(c->arena, *stages, starting);
  PUSH(c->arena, *stages, updating);
  return simple_cast(ir, reduction->type, ir_read(ir, update.target, own.items));
}

StageList scatter_by_keys(Compilation *c, const Stage *statement, const char **refusal) {
  StageList stages = {0};
  if (!statement->stores.items[0].value->nesting) return stages;
  FOR_EACH (store, statement->stores)
    if (store->indices.count > statement->rows.count) return stages;
  ExprList roots = stage_roots(c->arena, statement);
  ExprList nodes = walk_all(c->arena, roots.items, roots.count, outside_reductions, NULL);
  Rewrite *reading = rewrite_create(c->ir);
  FOR_EACH (node, nodes) {
    KeyGrouping grouping;
    if (!has_atomic_form(*node) || stages.count == 2 * MOST_SCATTERS ||
        !find_grouping(c->ir, statement->rows, *node, &grouping))
      continue;
    if ((*node)->op == OP_SUM && type_is_float((*node)->type)) {
      *refusal = "every row looks at every key, so that the sum repeats to the bit; an update, as "
                 "in 'y[key[i]] += x[i] for i', would see each term once";
      continue;
    }
    const Expr *read = scattered(c, statement->rows, *node, &grouping, &stages);
    if (read) rewrite_as(reading, *node, read);
  }
  if (stages.count) PUSH(c->arena, stages, stage_rewrite(reading, statement));
  return stages;
}

static const Expr *pick_term(Rewrite *self, const Expr *expr, const Expr *const *args) {
  Ir *ir = self->ir;
  if (!is_reduction(expr) || !merges_results(expr->op)) return NULL;
  const Expr *index = args[0], *term = args[1], *nothing = identity_of(ir, expr->op, expr->type);
  ExprList tests = peel_conditions(ir, expr->op, &term);
  FOR_EACH (test, tests) {
    const Expr *key = key_for(ir, *test, index);
    if (!key) continue;
    *(bool *)self->context = true;
    const Expr *exists = both(ir, simple(ir, OP_LESS_EQUAL, index_low(index), key),
                              below(ir, key, index_end(index)));
    const Expr *total = combiner_step(ir, expr->op, nothing, substitute(ir, args[1], index, key));
    return simple(ir, OP_SELECT, exists, total, nothing);
  }
  return NULL;
}

bool pick_by_keys(Ir *ir, const Stage *statement, Stage *picking) {
  bool compares = false, picks = false;
  if (!statement->stores.items[0].value->nesting) return false;
  ExprList nodes = stage_nodes(ir->arena, statement);
  FOR_EACH (node, nodes)
    compares |= (*node)->op == OP_EQUAL && (*node)->args[0]->type == TYPE_I64 &&
                is_led_by_data(ir->arena, node, 1);
  if (!compares) return false;
  Rewrite *with = rewrite_create(ir);
  with->context = &picks;
  with->after = pick_term;
  *picking = stage_rewrite(with, statement);
  return picks;
}
