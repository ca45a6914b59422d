#include "compiler/schedule/attention/factor.h"

#include "compiler/ir/simplify.h"
#include "compiler/stage/online.h"

#include <math.h>

// These walks follow a DAG as if it were a tree.
enum { DEEPEST = 10 };

typedef struct {
  Ir *ir;
  const Attention *attention;
  const Expr *key; // at the attention's level, with the reduction's own range
  const Expr *top; // the maximum to follow, or null
  Factored of_top, found;
} Factoring;

// Where a factor stands in the body.
typedef struct {
  IndexBounds keys;  // that the masks around it let through
  const Expr *mask;  // all of those together, or null
  const Expr *holes; // what `keys` does not say of that, or null
  bool rounded;      // it is under a cast to 16 bits
  int depth;
} Enclosure;

const Expr *product_of(Ir *ir, const Expr *a, const Expr *b) {
  return a && b ? times(ir, a, b) : a ? a : b;
}

static const Expr *own_key(Ir *ir, const Attention *attention, const Expr *reduction,
                           const Expr **body) {
  const Expr *old = reduction_index(reduction);
  const Expr *key = ir_index(ir, key_level(attention), index_low(old), index_end(old), old->name);
  *body = substitute(ir, reduction_body(reduction), old, key);
  return key;
}

Factored factor_maximum(Ir *ir, const Attention *attention, const Expr *maximum) {
  const Expr *body, *key = own_key(ir, attention, maximum, &body);
  Factored found = {.taken = index_bounds(key)};
  found.score = substitute(ir, unmasked_value(ir, body, key, &found.taken), key, attention->key);
  return found;
}

// Null stands for true.
static const Expr *conjunction(Ir *ir, const Expr *a, const Expr *b) {
  return a && a != b ? both(ir, a, b) : b;
}

static bool is_finite_constant(const Expr *expr) {
  return is_constant(expr) && isfinite(expr->as.value.real);
}

// A factor that no key reaches must not spoil the empty sum.
static void move_outside(Factoring *f, const Expr *factor, Enclosure path) {
  Ir *ir = f->ir;
  if (path.holes && !is_finite_constant(factor)) {
    Masked *masked = &f->found.masked;
    *masked = (Masked){product_of(ir, masked->factors, factor),
                       conjunction(ir, masked->mask, path.mask), index_bounds(f->key)};
  }
  const Expr *reached = below(ir, path.keys.first, path.keys.end);
  factor = simple(ir, OP_SELECT, reached, factor, ir_real(ir, factor->type, 1));
  f->found.outside = product_of(ir, f->found.outside, factor);
}

// Whether any key passes a mask is asked after the sum, when the dot products are gone.
static bool may_pass_masks(const Factoring *f, Enclosure path) {
  ExprList nodes = walk_all(f->ir->arena, &path.mask, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes)
    if (is_reduction(*node) && depends(*node, f->key)) return false;
  return true;
}

// Only what rescales the exponential may pass a rounding.
static bool may_leave(const Factoring *f, const Expr *factor, Enclosure path) {
  if (depends(factor, f->key) || !(is_finite_constant(factor) || may_pass_masks(f, path)))
    return false;
  return !path.rounded || (f->top && contains(f->ir->arena, factor, f->top));
}

// The maximum's score, without a mask that `exponent` lacks since it stands under that mask itself.
static const Expr *score_within(const Factoring *f, const Expr *exponent, Enclosure path) {
  const Expr *score = f->of_top.score;
  bool is_under = score->op == OP_SELECT && is_real(score->args[2], -INFINITY) &&
                  score->args[0] == substitute(f->ir, path.holes, f->key, f->attention->key);
  return is_under && !contains(f->ir->arena, exponent, score) ? score->args[1] : score;
}

static const Expr *strip_exponential(Factoring *f, const Expr *power, Enclosure path) {
  Ir *ir = f->ir;
  IndexBounds taken = f->found.taken;
  const Expr *exponent = unmasked_value(ir, power->args[0], f->key, &taken);
  if (f->top && !f->found.score && power->op != OP_SIGMOID && may_pass_masks(f, path)) {
    const Expr *own = substitute(ir, exponent, f->key, f->attention->key);
    Rate rate;
    const Expr *highest = exponent_at_top(ir, ir_op(ir, power->op, own), score_within(f, own, path),
                                          f->top, f->key, &rate);
    if (highest && !rate.varying && rate.constant > 0) {
      f->found.rate = rate.constant;
      f->found.taken = taken;
      f->found.score = f->of_top.score;
      move_outside(f, simple_like(ir, power, &highest), path);
      return held(ir, HELD_EXPONENTIAL);
    }
  }
  // What is subtracted may be -inf too, and a masked key then gives NaN.
  if (power->args[0]->op == OP_SUBTRACT) return power;
  f->found.taken = taken;
  return simple_like(ir, power, &exponent);
}

static const Expr *strip(Factoring *f, const Expr *expr, Enclosure path);

static const Expr *or_one(Ir *ir, const Expr *expr) {
  return expr ? expr : ir_real(ir, TYPE_F32, 1);
}

// Where a choice on `condition` takes its operand number `kept`.
static const Expr *choosing(Ir *ir, const Expr *condition, int kept) {
  return kept == 1 ? condition : simple(ir, OP_NOT, condition);
}

static const Expr *strip_choice(Factoring *f, const Expr *choice, Enclosure path) {
  Ir *ir = f->ir;
  const Expr *args[] = {choice->args[0], choice->args[1], choice->args[2]};
  int kept = is_real(args[2], 0) ? 1 : 2;
  if (!is_real(args[3 - kept], 0)) return choice;
  absorb_condition(ir, args[0], kept == 1, f->key, &path.keys);
  args[0] = absorb_condition(ir, args[0], kept == 1, f->key, &f->found.taken);
  path.mask = conjunction(ir, path.mask, choosing(ir, choice->args[0], kept));
  if (!is_constant(args[0])) path.holes = conjunction(ir, path.holes, choosing(ir, args[0], kept));
  if (!is_constant(args[0]) && depends(choice, f->attention->column))
    f->found.guard = conjunction(ir, f->found.guard, choosing(ir, args[0], kept));
  args[kept] = strip(f, args[kept], path);
  if (is_constant(args[0])) return args[kept];
  args[kept] = or_one(ir, args[kept]);
  return simple(ir, OP_SELECT, args[0], args[1], args[2]);
}

static const Expr *strip_cast(Factoring *f, const Expr *cast, Enclosure path) {
  Ir *ir = f->ir;
  const Expr *inner = cast->args[0];
  if (!type_is_half(cast->as.target) || inner->type != TYPE_F32) return cast;
  path.rounded = true;
  return simple_cast(ir, cast->as.target, or_one(ir, strip(f, inner, path)));
}

// What stays of `expr` in the weight. Null stands for 1.
static const Expr *strip(Factoring *f, const Expr *expr, Enclosure path) {
  Ir *ir = f->ir;
  const Expr *const *args = expr->args;
  if (may_leave(f, expr, path)) {
    move_outside(f, expr, path);
    return NULL;
  }
  if (path.depth++ > DEEPEST || !depends(expr, f->key)) return expr;
  if (expr->op == OP_MULTIPLY) {
    const Expr *first = strip(f, args[0], path);
    return product_of(ir, first, strip(f, args[1], path));
  }
  // A softmax may be normalised afterwards, whatever uses it.
  if (expr->op == OP_DIVIDE && (is_scaling(expr) || args[1]->nesting) &&
      may_leave(f, args[1], path)) {
    move_outside(f, simple(ir, OP_DIVIDE, or_one(ir, NULL), args[1]), path);
    return strip(f, args[0], path);
  }
  if (expr->op == OP_DIVIDE && !depends(args[1], f->attention->column))
    return simple_like(ir, expr, (const Expr *[]){or_one(ir, strip(f, args[0], path)), args[1]});
  bool is_value = depends(expr, f->attention->column);
  if (expr->op == OP_SELECT && (!is_value || expr->nesting)) return strip_choice(f, expr, path);
  if (is_value && !path.rounded) {
    f->found.values = product_of(ir, f->found.values, expr);
    return NULL;
  }
  if (expr->op == OP_CAST) return strip_cast(f, expr, path);
  if (expr->op == OP_EXP || expr->op == OP_EXP2 || expr->op == OP_SIGMOID)
    return strip_exponential(f, expr, path);
  return expr;
}

static Factored factor_body(Factoring f, const Expr *body) {
  f.found = (Factored){.taken = index_bounds(f.key)};
  const Expr *weight = or_one(f.ir, strip(&f, body, (Enclosure){.keys = f.found.taken}));
  f.found.weight = substitute(f.ir, weight, f.key, f.attention->key);
  f.found.values = substitute(f.ir, f.found.values, f.key, f.attention->key);
  f.found.guard = substitute(f.ir, f.found.guard, f.key, f.attention->key);
  f.found.masked.mask = substitute(f.ir, f.found.masked.mask, f.key, f.attention->key);
  return f.found;
}

// Beside the exponential, a weight is not given the dot product.
static bool needs_more_dots(const Factoring *f, const Expr *weight) {
  ExprList nodes = walk_all(f->ir->arena, &weight, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    if (is_reduction(*node) && depends(*node, f->key) &&
        contains(f->ir->arena, f->of_top.score, *node))
      return true;
  }
  return false;
}

Factored factor_sum(Ir *ir, const Attention *attention, const Expr *sum, bool online) {
  const Expr *body;
  Factoring f = {ir, attention, .key = own_key(ir, attention, sum, &body)};
  ExprList nodes = walk_all(ir->arena, &body, online, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    if ((*node)->op != OP_MAXIMUM || (*node)->type != TYPE_F32 || (*node)->nesting < 2 ||
        depends(*node, f.key) || depends(*node, attention->column))
      continue;
    f.top = *node;
    f.of_top = factor_maximum(ir, attention, f.top);
    Factored found = factor_body(f, body);
    if (found.score && are_same_bounds(ir, found.taken, f.of_top.taken) &&
        !needs_more_dots(&f, found.weight))
      return found;
  }
  f.top = NULL;
  return factor_body(f, body);
}
