#include "compiler/transform/borders.h"

#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/cut.h"

enum { MOST_TESTS = 32, REDOING_ROWS = 1 << 14 };

typedef struct {
  ExprList depth, tests; // the term counts where all the tests hold
  const Expr *product;
} GuardedSum;

static void add_tests(Arena *arena, ExprList *tests, const Expr *condition, int depth) {
  if (condition->op != OP_AND || depth == MOST_TESTS || tests->count > MOST_TESTS) {
    PUSH(arena, *tests, condition);
    return;
  }
  for (int i = 0; i < 2; i++) add_tests(arena, tests, condition->args[i], depth + 1);
}

static bool take_apart(Ir *ir, const Expr *sum, GuardedSum *parts) {
  *parts = (GuardedSum){0};
  for (const Expr *at = sum;; at = at->args[1]) {
    if (at->op == OP_SUM && is_rectangular(ir->arena, reduction_index(at))) {
      PUSH(ir->arena, parts->depth, reduction_index(at));
    } else if (at->op == OP_SELECT && is_constant(at->args[2]) && !at->args[2]->as.bits &&
               !at->args[0]->nesting) {
      add_tests(ir->arena, &parts->tests, at->args[0], 0);
    } else {
      parts->product = at;
      return at->op == OP_MULTIPLY && !at->nesting && type_is_float(at->type) && parts->tests.count;
    }
  }
}

// Whether `test` orders the very indices that make one of the image's subscripts, a row among them.
static bool is_border(Ir *ir, const Expr *test, const Expr *image, Levels own_rows) {
  if (op_info[test->op].form != FORM_COMPARISON || test->op == OP_EQUAL ||
      test->op == OP_NOT_EQUAL || !(test->uses & own_rows) || __builtin_popcountll(test->uses) < 2)
    return false;
  ExprList nodes = walk(ir->arena, image);
  FOR_EACH (node, nodes)
    for (int d = 0; (*node)->op == OP_READ && d < (*node)->count; d++)
      if ((*node)->args[d]->uses == test->uses) return true;
  return false;
}

// The sum with its borders moved onto operand number `side`, or null if it has none there.
static const Expr *with_padding(Ir *ir, const GuardedSum *parts, int side, Levels rows) {
  const Expr *image = parts->product->args[side], *weight = parts->product->args[!side];
  const Expr *inside = ir_bool(ir, true), *others = inside, *zero = ir_real(ir, image->type, 0);
  if (!(weight->uses & ~image->uses & rows)) return NULL;
  FOR_EACH (test, parts->tests) {
    const Expr **into = is_border(ir, *test, image, rows & ~weight->uses) ? &inside : &others;
    *into = both(ir, *into, *test);
  }
  if (is_constant(inside)) return NULL;
  const Expr *sum = times(ir, simple(ir, OP_SELECT, inside, image, zero), weight);
  sum = simple(ir, OP_SELECT, others, sum, zero);
  for (int i = parts->depth.count - 1; i >= 0; i--)
    sum = simple(ir, OP_SUM, parts->depth.items[i], sum);
  return sum;
}

// The weight at all its points, in the order of memory if it is most of a tensor.
static const Expr *each_weight(Ir *ir, ExprList rows, ExprList depth, const Expr *weight,
                               ExprList *indices) {
  Reindexing to = reindexing_start(ir);
  for (int i = 0; i < 2; i++)
    FOR_EACH (index, i ? depth : rows)
      if ((*index)->uses & weight->uses) reindexing_keep(&to, *index);
  if (weight->op == OP_READ) {
    *indices = spanning_indices(ir, weight->as.tensor);
    if (typical_points(ir, *indices) <= 2 * typical_points(ir, to.indices))
      return ir_read(ir, weight->as.tensor, indices->items);
  }
  *indices = to.indices;
  return rewrite(to.rewrite, weight);
}

static const Tensor *check_weights(Compilation *c, const Stage *statement, ExprList depth,
                                   const Expr *weight) {
  Ir *ir = c->ir;
  ExprList indices;
  weight = each_weight(ir, statement->rows, depth, weight, &indices);
  const Expr *found = simple(ir, OP_NOT, simple(ir, OP_IS_FINITE, weight));
  for (int i = indices.count - 1; i >= 0; i--)
    found = simple(ir, OP_MAXIMUM, indices.items[i], found);
  Tensor *flag = scratch_for(c, "not_finite", (ExprList){0}, found);
  flag->buffer->purpose = "checks the weights, since those beyond a border must not count if NaN";
  flag->buffer->is_seldom_set = true;
  return flag;
}

static const Expr *range_if(Ir *ir, const Tensor *flag, const Expr *low, const Expr *end) {
  return simple(ir, OP_SELECT, ir_read(ir, flag, NULL), end, low);
}

// The statement's points dealt to a fixed number of rows, which are empty unless `flag` is set. So
// is the sum, which no schedule could otherwise be kept from working out ahead.
static Stage only_if(Ir *ir, const Stage *statement, const Expr *sum, const Tensor *flag) {
  const Expr *zero = ir_integer(ir, 0), *old = reduction_index(sum);
  const Expr *waiting = ir_index(ir, old->as.number, index_low(old),
                                 range_if(ir, flag, index_low(old), index_end(old)), old->name);
  Rewrite *with = rewrite_create(ir);
  rewrite_as(with, sum,
             simple(ir, OP_SUM, waiting, substitute(ir, reduction_body(sum), old, waiting)));
  Stage guarded = stage_rewrite(with, statement);

  const Expr *points = point_count(ir, statement->rows.items, statement->rows.count);
  const Expr *row = ir_index(ir, 0, zero, ir_integer(ir, REDOING_ROWS), "row");
  const Expr *turns = divided_up(ir, minus(ir, points, row), REDOING_ROWS);
  const Expr *turn = ir_index(ir, 1, zero, range_if(ir, flag, zero, turns), "turn");
  Reindexing to = reindexing_start(ir);
  PUSH(ir->arena, to.indices, row);
  PUSH(ir->arena, to.indices, turn);
  unflatten(to.rewrite, plus(ir, scaled(ir, turn, REDOING_ROWS), row), statement->rows.items,
            statement->rows.count);
  Stage redoing = reindexing_apply(&to, &guarded, 1);
  redoing.note = "ends at once, unless a weight is infinite or NaN";
  return redoing;
}

// A statement that overwrites what it reads cannot run twice, so its sum is stored first.
static StageList redone_if_needed(Compilation *c, const Stage *statement, const Expr *sum,
                                  const Expr *padded, const Tensor *flag, TensorList *made) {
  bool updates = false;
  FOR_EACH (store, statement->stores) updates |= store->target && store->target->previous;
  const Expr *replacement = updates ? cut_out(c, sum, statement->rows.items, made) : padded;
  StageList parts = {0};
  if (!replacement) return parts;
  Rewrite *with = rewrite_create(c->ir);
  rewrite_as(with, sum, replacement);
  PUSH(c->arena, parts, stage_rewrite(with, statement));
  if (updates) return parts;
  FOR_EACH (store, parts.items[0].stores) store->is_provisional = true;
  PUSH(c->arena, *made, flag);
  PUSH(c->arena, parts, only_if(c->ir, statement, sum, flag));
  return parts;
}

StageList pad_borders(Compilation *c, const Stage *statement, TensorList *made) {
  const Expr *value = statement->stores.items[0].value;
  FOR_EACH (store, statement->stores)
    if (store->indices.count > statement->rows.count || store->mode == STORE_ATOMIC)
      return (StageList){0};
  ExprList nodes = walk_all(c->arena, &value, value->nesting > 0, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    GuardedSum parts;
    if ((*node)->op != OP_SUM || !take_apart(c->ir, *node, &parts)) continue;
    for (int side = 0; side < 2; side++) {
      const Expr *padded = with_padding(c->ir, &parts, side, stage_row_levels(statement));
      if (!padded) continue;
      const Tensor *flag = check_weights(c, statement, parts.depth, parts.product->args[!side]);
      return redone_if_needed(c, statement, *node, padded, flag, made);
    }
  }
  return (StageList){0};
}
