#include "compiler/schedule/attention/window.h"

#include "compiler/ir/linear.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/attention/core.h"
#include "compiler/schedule/attention/matrix.h"
#include "compiler/stage/domain.h"

#include <math.h>

enum { MOST_AXES = 3, DIGIT_LEVEL = MAX_LEVELS / 2 };

// One subscript of the keys: offset + step * digit, where the key decides only the digit.
typedef struct {
  const Expr *read, *digit, *offset;
  int dimension;
  int64_t step;
} WindowAxis;

typedef struct {
  WindowAxis items[MOST_AXES];
  int count;
} WindowAxes;

static bool take_subscript(Ir *ir, WindowAxis *axis, const Expr *key) {
  const Expr *subscript = axis->read->args[axis->dimension];
  Linear sum = linear_of(subscript);
  for (int i = 0; i < sum.count; i++) {
    if (!depends(sum.terms[i].atom, key)) continue;
    if (axis->digit) return false;
    axis->digit = sum.terms[i].atom, axis->step = sum.terms[i].factor;
  }
  if (sum.wrapped || !axis->digit || axis->digit->uses != key->uses || axis->step == INT64_MIN ||
      is_led_by_data(ir->arena, &subscript, 1))
    return false;
  axis->offset = minus(ir, subscript, scaled(ir, axis->digit, axis->step));
  return axis->offset->needs < key->uses;
}

// The axes of the read in `keys` that has the most dimensions.
static WindowAxes find_axes(Ir *ir, const Expr *keys, const Expr *key) {
  WindowAxes axes = {0};
  const Expr *read = NULL;
  ExprList nodes = walk_all(ir->arena, &keys, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ && depends(*node, key) && (!read || (*node)->count > read->count))
      read = *node;
  if (!read || !is_integer(index_low(key), 0) || !is_rectangular(ir->arena, key)) return axes;
  for (int d = 0; d < read->count; d++) {
    if (!depends(read->args[d], key)) continue;
    WindowAxis axis = {read, .dimension = d};
    if (axes.count == MOST_AXES || !take_subscript(ir, &axis, key)) return (WindowAxes){0};
    axes.items[axes.count++] = axis;
  }
  return axes;
}

Levels sliding_rows(Ir *ir, const Expr *keys, const Expr *key) {
  WindowAxes axes = find_axes(ir, keys, key);
  Levels rows = 0;
  FOR_EACH (axis, axes) rows |= axis->offset->uses;
  return rows;
}

// Takes the key to `digits`, if each axis then has its own. The first or the last may be fastest.
static Rewrite *split_key(Ir *ir, WindowAxes axes, const Expr *key, const Expr *const *digits) {
  if (point_count(ir, digits, axes.count) != index_extent(ir, key)) return NULL;
  for (int is_reversed = 0; is_reversed < 2; is_reversed++) {
    const Expr *joined = ir_integer(ir, 0);
    for (int i = 0; i < axes.count; i++) {
      const Expr *digit = digits[is_reversed ? axes.count - 1 - i : i];
      joined = plus(ir, times(ir, joined, index_end(digit)), digit);
    }
    Rewrite *splitting = rewrite_create(ir);
    splitting->images[key->as.number] = joined;
    bool agrees = true;
    for (int i = 0; i < axes.count; i++)
      agrees &= rewrite(splitting, axes.items[i].digit) == digits[i];
    if (agrees) return splitting;
  }
  return NULL;
}

// An index over all that the axis's subscript may be, or null.
static const Expr *places_of(Ir *ir, WindowAxis axis, const Expr *digit) {
  const Expr *low = ir_integer(ir, 0), *end = axis.read->as.tensor->shape[axis.dimension];
  if (!axis.offset->uses || !is_inside(ir, axis.read, axis.dimension)) {
    const Expr *subscript = plus(ir, axis.offset, scaled(ir, digit, axis.step));
    const Expr *high = launch_bound(ir, subscript, true);
    low = launch_bound(ir, subscript, false);
    if (!low || !high) return NULL;
    end = shifted(ir, high, 1);
  }
  return ir_index(ir, digit->as.number, low, end, NULL);
}

KeyWindow find_window(Ir *ir, const Expr *keys, const Expr *key) {
  WindowAxes axes = find_axes(ir, keys, key);
  const Expr *digits[MOST_AXES] = {0}, *places[MOST_AXES] = {0}, *zero = ir_integer(ir, 0);
  for (int i = 0; i < axes.count; i++) {
    int64_t last = axes.items[i].digit->range.high;
    if (axes.count > 1 && last >= INT32_MAX) return (KeyWindow){0};
    const Expr *end = axes.count > 1 ? ir_integer(ir, last + 1) : index_end(key);
    digits[i] = ir_index(ir, DIGIT_LEVEL + i, zero, end, NULL);
    places[i] = places_of(ir, axes.items[i], digits[i]);
    if (!places[i]) return (KeyWindow){0};
  }
  KeyWindow window = {.to_digits = axes.count ? split_key(ir, axes, key, digits) : NULL};
  if (!window.to_digits) return window;
  window.key = ir_index(ir, key->as.number, zero, point_count(ir, places, axes.count), key->name);
  const Expr *subscripts[MOST_AXES] = {0};
  window.inside = ir_bool(ir, true);
  window.to_places = rewrite_create(ir);
  unflatten(window.to_places, window.key, places, axes.count);
  for (int i = 0; i < axes.count; i++) {
    WindowAxis axis = axes.items[i];
    const Expr **image = &window.to_places->images[DIGIT_LEVEL + i];
    int64_t step = larger(axis.step, -axis.step);
    const Expr *along = scaled(ir, minus(ir, *image, axis.offset), axis.step / step);
    const Expr *end = scaled(ir, index_end(digits[i]), step);
    const Expr *within = both(ir, simple(ir, OP_LESS_EQUAL, zero, along), below(ir, along, end));
    const Expr *on_a_step = simple(ir, OP_EQUAL, modulo(ir, along, step), zero);
    window.inside = both(ir, window.inside, both(ir, within, on_a_step));
    subscripts[i] = plus(ir, axis.offset, scaled(ir, digits[i], axis.step));
    places[i] = *image;
    *image = divided(ir, along, step);
  }
  // Within the window a subscript is the place itself, which the division by its step would hide.
  for (int i = 0; i < axes.count; i++) rewrite_as(window.to_places, subscripts[i], places[i]);
  return window;
}

const Expr *at_places(const KeyWindow *window, const Expr *expr) {
  return rewrite(window->to_places, rewrite(window->to_digits, expr));
}

static const Expr *masked(Ir *ir, const Expr *inside, const Expr *expr, double otherwise) {
  return expr ? simple(ir, OP_SELECT, inside, expr, ir_real(ir, expr->type, otherwise)) : NULL;
}

static const Expr *is_in_range(Ir *ir, const Expr *value, IndexBounds range) {
  return both(ir, simple(ir, OP_LESS_EQUAL, range.first, value), below(ir, value, range.end));
}

// An exponential is 0 already wherever its score is masked.
static const Expr *masked_weight(Ir *ir, const Attention *attention, const Expr *inside,
                                 const Expr *weight) {
  bool is_plain = weight && before_rounding(weight, attention->type) == held(ir, HELD_EXPONENTIAL);
  return is_plain ? weight : masked(ir, inside, weight, 0);
}

void mask_by_window(Ir *ir, const KeyWindow *window, Attention *attention) {
  const Expr *old = attention->key;
  const Expr *taken = is_in_range(ir, old, attention->taken);
  attention->key = window->key;
  attention->taken = index_bounds(window->key);
  const Expr *inside = absorb_condition(ir, both(ir, window->inside, at_places(window, taken)),
                                        true, window->key, &attention->taken);
  attention->score = masked(ir, inside, at_places(window, attention->score), -INFINITY);
  attention->weight = masked_weight(ir, attention, inside, at_places(window, attention->weight));
  attention->term = masked_weight(ir, attention, inside, at_places(window, attention->term));
  attention->guard = at_places(window, attention->guard);
  if (attention->weight && !is_integer(inside, 1))
    attention->guard = attention->guard ? both(ir, inside, attention->guard) : inside;
}

// `index` over a box that is known at launch, or null.
static const Expr *boxed(Ir *ir, const Expr *index) {
  const Expr *low = launch_bound(ir, index_low(index), false);
  const Expr *end = launch_bound(ir, index_end(index), true);
  return low && end ? ir_index(ir, index->as.number, low, end, index->name) : NULL;
}

static const Expr *mask_nest(Rewrite *self, const Expr *expr, const Expr *const *args) {
  Ir *ir = self->ir;
  if ((expr->op != OP_SUM && expr->op != OP_MAXIMUM) || expr->type != TYPE_F32 ||
      args[1]->op != expr->op || args[1]->nesting < 2)
    return NULL;
  const Expr *outer = args[0], *inner = reduction_index(args[1]), *body = reduction_body(args[1]);
  const Expr *outer_box = boxed(ir, outer), *inner_box = boxed(ir, inner);
  if (!outer_box || !inner_box || inner->needs & outer->uses || inner->uses < outer->uses ||
      (is_rectangular(ir->arena, outer) && is_rectangular(ir->arena, inner)) ||
      !find_dot(ir, body, inner).dot)
    return NULL;
  Rewrite *widening = rewrite_create(ir);
  widening->images[outer->as.number] = outer_box;
  widening->images[inner->as.number] = inner_box;
  const Expr *inside = both(ir, is_in_range(ir, outer_box, index_bounds(outer)),
                            is_in_range(ir, inner_box, index_bounds(inner)));
  body = masked(ir, inside, rewrite(widening, body), expr->op == OP_SUM ? 0 : -INFINITY);
  return simple(ir, expr->op, outer_box, simple(ir, expr->op, inner_box, body));
}

Stage mask_nested_ranges(Ir *ir, const Stage *stage) {
  Rewrite *masking = rewrite_create(ir);
  masking->after = mask_nest;
  return stage_rewrite(masking, stage);
}
