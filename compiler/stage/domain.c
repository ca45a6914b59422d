#include "compiler/stage/domain.h"

#include "compiler/ir/combiner.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/ragged.h"
#include "runtime/base/text.h"

#include <math.h>

enum { LONG_ROW = 256, GUESSED_PASSES = 64 };
enum { LEAST_GUESS = 512, DEEPEST_GUESS = 8 }; // a count of parts or groups may be large too

// Scratch may be shaped by what is known at launch, and the workspace's size depends on no scalar.
static bool is_formula_op(Arena *arena, const Expr *expr) {
  switch (expr->op) {
  case OP_GIVEN: return !expr->as.given->below || is_known_at_launch(arena, expr->as.given->below);
  case OP_CONSTANT:
  case OP_SIZE:
  case OP_STRIDE:
  case OP_MIN:
  case OP_MAX: return true;
  default: return op_info[expr->op].form == FORM_ARITHMETIC;
  }
}

bool is_known_at_launch(Arena *arena, const Expr *expr) {
  if (expr->needs || !expr->count) return is_formula_op(arena, expr) && !expr->needs;
  ExprList nodes = walk(arena, expr);
  FOR_EACH (node, nodes)
    if (!is_formula_op(arena, *node)) return false;
  return true;
}

bool is_rectangular(Arena *arena, const Expr *index) {
  return is_known_at_launch(arena, index_low(index)) && is_known_at_launch(arena, index_end(index));
}

bool has_no_points(Ir *ir, ExprList indices) {
  FOR_EACH (index, indices)
    if (is_rectangular(ir->arena, *index) && is_integer(index_extent(ir, *index), 0)) return true;
  return false;
}

// `expr` with a guess for each size, or NaN if it has more than sizes.
static double at_guessed_sizes(const Expr *expr, int depth) {
  if (is_constant(expr)) return (double)expr->as.value.integer;
  if (expr->op == OP_SIZE) return typical_size(expr);
  if (expr->op == OP_GIVEN && expr->as.given->below)
    return at_guessed_sizes(expr->as.given->below, depth) / 2;
  if (expr->op == OP_GIVEN) return expr->as.given->formula ? GUESSED_SIZE : 0;
  if (expr->op == OP_INDEX) return at_guessed_sizes(index_end(expr), depth + 1);
  if (expr->count != 2 || is_reduction(expr) || expr->op == OP_READ || depth == DEEPEST_GUESS)
    return NAN;
  double a = at_guessed_sizes(expr->args[0], depth + 1),
         b = at_guessed_sizes(expr->args[1], depth + 1);
  switch (expr->op) {
  case OP_ADD: return a + b;
  case OP_SUBTRACT: return expr->args[1]->uses ? a : a - b;
  case OP_MULTIPLY: return a * b;
  case OP_FLOOR_DIVIDE: return is_constant(expr->args[1]) ? a / b : a;
  case OP_MIN: return fmin(a, b);
  case OP_MAX: return fmax(a, b);
  default: return NAN;
  }
}

// A length that floats work out from indices, as of a resampling filter's support, has no useful
// range. This is its value where those indices are halfway; or 0 for any other length.
static double at_the_middle(Ir *ir, const Expr *count) {
  if (!is_irregular(ir->arena, count) || is_led_by_data(ir->arena, &count, 1)) return 0;
  Rewrite *halfway = rewrite_create(ir);
  ExprList nodes = walk(ir->arena, count);
  FOR_EACH (node, nodes) {
    if ((*node)->op != OP_INDEX) continue;
    Range range = (*node)->range;
    halfway->images[(*node)->as.number] = ir_integer(ir, range.low / 2 + range.high / 2);
  }
  const Expr *length = rewrite(halfway, count);
  return is_constant(length) ? fmax((double)length->as.value.integer, 1) : 0;
}

double typical_value(Ir *ir, const Expr *count) {
  double middle = at_the_middle(ir, count);
  if (middle) return middle;
  if (count->range.high < INT32_MAX / 2) return (double)larger(count->range.high, 0);
  if (count->guess) return count->guess;
  double from_data = ample_ragged_length(ir, count);
  if (from_data) return from_data;
  double guess = at_guessed_sizes(count, 0);
  guess = guess >= LEAST_GUESS ? guess : guess > 0 ? LEAST_GUESS : GUESSED_SIZE;
  if (!is_led_by_data(ir->arena, &count, 1)) ((Expr *)count)->guess = guess;
  return guess;
}

static const Expr *span_of(Ir *ir, const Expr *index) {
  const Expr *low = index_low(index);
  return is_integer(low, 0) ? index_end(index) : minus(ir, index_end(index), low);
}

double typical_extent(Ir *ir, const Expr *index) { return typical_value(ir, span_of(ir, index)); }

double typical_pass_count(Ir *ir, const Expr *count) {
  if (is_constant(count) || is_known_at_launch(ir->arena, count)) return typical_value(ir, count);
  return fmin((double)count->range.high, GUESSED_PASSES);
}

double typical_points(Ir *ir, ExprList indices) {
  double points = 1;
  FOR_EACH (index, indices) points *= typical_extent(ir, *index);
  return points;
}

bool is_led_by_data(Arena *arena, const Expr *const *exprs, int count) {
  ExprList nodes = walk_all(arena, exprs, count, NULL, NULL);
  FOR_EACH (node, nodes) {
    Op op = (*node)->op;
    if (op == OP_READ || op == OP_SCALAR) return true;
    if (op == OP_INDEX && is_led_by_data(arena, (*node)->args, 2)) return true;
  }
  return false;
}

bool is_irregular(Arena *arena, const Expr *subscript) {
  if (!subscript->uses || subscript->op == OP_INDEX) return false;
  ExprList nodes = walk(arena, subscript);
  FOR_EACH (node, nodes)
    if ((*node)->uses && ((*node)->op == OP_READ || type_is_float((*node)->type))) return true;
  return false;
}

double expected_trips(Ir *ir, const Expr *index) {
  double most = typical_extent(ir, index);
  if (is_rectangular(ir->arena, index)) return most;
  const Expr *extent = span_of(ir, index);
  if (at_the_middle(ir, extent)) return most;
  double from_data = mean_ragged_length(ir, extent);
  if (from_data > 0) return fmin(from_data, most);
  if (extent->range.low >= most / 2 || extent->op == OP_MIN) return most;
  bool is_often_empty = extent->range.low < -most / 2 && extent->range.low > -2 * most;
  return is_often_empty ? most / 4 : most / 2;
}

const Expr *longest_column(Ir *ir, const Stage *stage) {
  ExprList columns = stage_columns(ir->arena, stage);
  const Expr *longest = NULL;
  FOR_EACH (column, columns)
    if (!longest || typical_extent(ir, *column) > typical_extent(ir, longest)) longest = *column;
  return longest;
}

Reindexing reindexing_start(Ir *ir) { return (Reindexing){.rewrite = rewrite_create(ir)}; }

void reindexing_keep(Reindexing *to, const Expr *old) {
  Rewrite *with = to->rewrite;
  const Expr *index = ir_index(with->ir, to->indices.count, rewrite(with, index_low(old)),
                               rewrite(with, index_end(old)), old->name);
  with->images[old->as.number] = index;
  PUSH(with->ir->arena, to->indices, index);
}

const Expr *point_count(Ir *ir, const Expr *const *indices, int count) {
  const Expr *points = ir_integer(ir, 1);
  for (int i = 0; i < count; i++) points = times(ir, points, index_extent(ir, indices[i]));
  return points;
}

void unflatten(Rewrite *into, const Expr *flat, const Expr *const *old, int count) {
  Ir *ir = into->ir;
  for (int i = count - 1; i >= 0; i--) {
    const Expr *extent = index_extent(ir, old[i]);
    const Expr *digit = i ? simple(ir, OP_MODULO, flat, extent) : flat;
    into->images[old[i]->as.number] = plus(ir, digit, index_low(old[i]));
    if (i) flat = simple(ir, OP_FLOOR_DIVIDE, flat, extent);
  }
}

static const Expr *joined_index(Ir *ir, int level, const Expr *const *old, int count) {
  Text name = {.arena = ir->arena};
  for (int i = 0; i < count; i++) text_add(&name, old[i]->name ? old[i]->name : "i");
  return ir_index(ir, level, ir_integer(ir, 0), point_count(ir, old, count), name.bytes);
}

void reindexing_join(Reindexing *to, const Expr *const *old, int count) {
  Ir *ir = to->rewrite->ir;
  const Expr *flat = joined_index(ir, to->indices.count, old, count);
  unflatten(to->rewrite, flat, old, count);
  PUSH(ir->arena, to->indices, flat);
}

Stage reindexing_apply(const Reindexing *to, const Stage *stage, int row_count) {
  Stage result = {.rows = {to->indices.items, row_count, row_count}, .note = stage->note};
  FOR_EACH (store, stage->stores) {
    Store moved = store_rewrite(to->rewrite, store);
    moved.indices = to->indices;
    PUSH(to->rewrite->ir->arena, result.stores, moved);
  }
  return result;
}

Stage rewrite_in_scope(Ir *ir, const Stage *stage, const Expr *(*before)(Rewrite *, const Expr *),
                       void *context) {
  Stage result = *stage;
  result.stores.items = NEW_ARRAY(ir->arena, Store, stage->stores.count);
  result.stores.capacity = stage->stores.count;
  for (int i = 0; i < stage->stores.count; i++) {
    Reindexing to = reindexing_start(ir);
    to.rewrite->context = context;
    to.rewrite->before = before;
    FOR_EACH (index, stage->stores.items[i].indices) reindexing_keep(&to, *index);
    result.stores.items[i] = store_rewrite(to.rewrite, &stage->stores.items[i]);
    result.stores.items[i].indices = to.indices;
  }
  return result;
}

const Expr *as_moved(const Rewrite *self, const Expr *expr, const Expr **scope) {
  Rewrite moving = {.ir = self->ir, .done.arena = self->ir->arena};
  for (Levels left = expr->needs; left; left &= left - 1) {
    const Expr *image = moving.images[__builtin_ctzll(left)] = self->images[__builtin_ctzll(left)];
    if (image->op == OP_INDEX) scope[image->as.number] = image;
  }
  return rewrite(&moving, expr);
}

// A bounds check is the same at each value of an index that it does not need.
static Levels levels_that_matter(Arena *arena, const Stage *stage) {
  FOR_EACH (store, stage->stores)
    if (store->mode != STORE_FAULT) return ~(Levels)0;
  Levels levels = 0;
  FOR_EACH (store, stage->stores) {
    levels |= store->value->needs | store->condition->needs;
    FOR_EACH (index, store->indices)
      if (!is_rectangular(arena, *index)) levels |= (*index)->needs;
  }
  return levels;
}

Stage normalise_domain(Ir *ir, const Stage *stage) {
  ExprList old = stage->stores.items[0].indices;
  if (has_no_points(ir, old)) return (Stage){0};
  Reindexing to = reindexing_start(ir);
  Levels matter = levels_that_matter(ir->arena, stage);
  FOR_EACH (index, old) {
    if (!is_rectangular(ir->arena, *index)) continue;
    const Expr *extent = index_extent(ir, *index);
    if (is_integer(extent, 1) || (extent->range.low > 0 && !((*index)->uses & matter)))
      to.rewrite->images[(*index)->as.number] = index_low(*index);
    else
      reindexing_join(&to, index, 1);
  }
  int row_count = to.indices.count;
  FOR_EACH (index, old)
    if (!is_rectangular(ir->arena, *index)) reindexing_keep(&to, *index);
  return reindexing_apply(&to, stage, row_count);
}

// Joining would repeat such a reduction at each step of the inner index.
static bool reduces_between(Arena *arena, const Expr *outer, const Expr *inner) {
  if (inner->nesting < 2) return false;
  const Expr *body = reduction_body(inner);
  ExprList nodes = walk_all(arena, &body, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    if (is_reduction(*node) && (*node)->uses & outer->uses &&
        !((*node)->uses & reduction_index(inner)->uses))
      return true;
  }
  return false;
}

// Joining would put a division in the way of each read of a long row that is not read whole.
static bool reads_parts_of_rows(Ir *ir, const Expr *outer, const Expr *inner) {
  const Expr *index = reduction_index(inner);
  if (typical_extent(ir, index) < LONG_ROW || typical_extent(ir, outer) < LONG_ROW) return false;
  ExprList nodes = walk(ir->arena, inner);
  FOR_EACH (node, nodes) {
    const Expr *read = *node;
    if (read->op == OP_READ && read->uses & outer->uses &&
        read->args[read->count - 1]->uses == index->uses &&
        read->as.tensor->shape[read->count - 1] != index_extent(ir, index))
      return true;
  }
  return false;
}

static const Expr *join_nest(Rewrite *self, const Expr *expr, const Expr *const *args) {
  if (!is_reduction(expr) || !merges_results(expr->op)) return NULL;
  Ir *ir = self->ir;
  const Expr *inner = args[1];
  if (inner->op != expr->op) return NULL;
  const Expr *pair[] = {args[0], reduction_index(inner)};
  if (pair[1]->as.number <= pair[0]->as.number || !is_rectangular(ir->arena, pair[0]) ||
      !is_rectangular(ir->arena, pair[1]) || reduces_between(ir->arena, pair[0], inner) ||
      reads_parts_of_rows(ir, pair[0], inner))
    return NULL;
  const Expr *flat = joined_index(ir, pair[0]->as.number, pair, 2);
  Rewrite *into = rewrite_create(ir);
  unflatten(into, flat, pair, 2);
  return ir_name(simple(ir, expr->op, flat, rewrite(into, reduction_body(inner))), expr->name);
}

static const Expr *skip_flat(Rewrite *self, const Expr *expr) {
  return !self->outer && expr->nesting < 2 ? expr : NULL;
}

Stage join_nested_reductions(Ir *ir, const Stage *stage) {
  Rewrite *joining = rewrite_create(ir);
  joining->before = skip_flat;
  joining->after = join_nest;
  return stage_rewrite(joining, stage);
}
