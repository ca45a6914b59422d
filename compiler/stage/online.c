#include "compiler/stage/online.h"

#include "compiler/ir/simplify.h"

#include <math.h>

enum { DEEPEST_EXPONENT = 10 }; // the walk follows a DAG as if it were a tree

static const Expr *is_void(Ir *ir, const Expr *top) {
  return simple(ir, OP_EQUAL, top, ir_real(ir, top->type, -INFINITY));
}

static const Expr *finite_or_zero(Ir *ir, const Expr *top) {
  return simple(ir, OP_SELECT, is_void(ir, top), ir_real(ir, top->type, 0), top);
}

// A walk down an exponent to one part of it.
typedef struct {
  Ir *ir;
  const Expr *part, *image;
  const Expr *index; // if not null, nothing beside the part may use it
  bool keeps_fusion; // the result must round as the formula does
  Rate rate;
  int addends; // that stand beside the path
} Path;

static bool leads_to_part(const Path *path, const Expr *expr) {
  if (path->index) return expr->uses & path->index->uses;
  ExprList nodes = walk(path->ir->arena, expr);
  return list_holds(&nodes, path->part);
}

static void pass_factor(Path *path, const Expr *factor, bool divides) {
  Ir *ir = path->ir;
  Rate *rate = &path->rate;
  double value = is_constant(factor) ? factor->as.value.real : 0;
  if (fabs(value) > 0x1p-20 && fabs(value) < 0x1p20) {
    rate->constant *= divides ? 1 / value : value;
    return;
  }
  if (divides) factor = simple(ir, OP_DIVIDE, ir_real(ir, factor->type, 1), factor);
  rate->varying = rate->varying ? times(ir, rate->varying, factor) : factor;
}

// `expr` with the image for the part, or null unless it is linear in the part.
static const Expr *follow_path(Path *path, const Expr *expr, int depth) {
  Ir *ir = path->ir;
  if (expr == path->part) return path->image;
  if (depth > DEEPEST_EXPONENT) return NULL;
  const Expr *const *args = expr->args;
  Op op = expr->op;
  if (op == OP_FMA) {
    const Expr *product = times(ir, args[0], args[1]);
    const Expr *sum = follow_path(path, plus(ir, product, args[2]), depth + 1);
    if (!sum || !path->keeps_fusion || sum->op != OP_ADD || sum->args[0]->op != OP_MULTIPLY ||
        product == path->part)
      return sum;
    return simple(ir, OP_FMA, sum->args[0]->args[0], sum->args[0]->args[1], sum->args[1]);
  }
  bool adds = op == OP_ADD || op == OP_SUBTRACT, scales = op == OP_MULTIPLY || op == OP_DIVIDE;
  if (!adds && !scales && op != OP_NEGATE) return NULL;
  int side = op != OP_NEGATE && leads_to_part(path, args[1]);
  if (side && (op == OP_DIVIDE || leads_to_part(path, args[0]))) return NULL;
  if (op == OP_NEGATE || (side && op == OP_SUBTRACT)) path->rate.constant *= -1;
  if (scales) pass_factor(path, args[1 - side], op == OP_DIVIDE);
  path->addends += adds;
  const Expr *moved[] = {args[0], args[expr->count - 1]};
  moved[side] = follow_path(path, args[side], depth + 1);
  return moved[side] ? simple_like(ir, expr, moved) : NULL;
}

static const Expr *follow_exponent(Path *path, const Expr *power) {
  path->rate = (Rate){power->op == OP_EXP2 ? M_LN2 : 1, NULL};
  return follow_path(path, power->args[0], 0);
}

const Expr *exponent_at_top(Ir *ir, const Expr *power, const Expr *score, const Expr *top,
                            const Expr *index, Rate *rate) {
  Path path = {ir, score, top, .index = index};
  const Expr *exponent = follow_exponent(&path, power);
  *rate = path.rate;
  return exponent;
}

// Whether the exponent is one term that is a multiple of `top`, and another, which rises at `rate`.
static bool falls_with(Ir *ir, const Expr *power, const Expr *top, Rate rate) {
  Path path = {ir, top, .image = top};
  return follow_exponent(&path, power) && path.addends == 1 &&
         path.rate.constant == -rate.constant && path.rate.varying == rate.varying;
}

static bool is_against(Ir *ir, Following *found) {
  const Expr *index = reduction_index(found->sum), *top = found->top;
  if (top->op != OP_MAXIMUM || top->type != found->power->type || top->uses & index->uses)
    return false;
  const Expr *own = reduction_index(top), *power = found->power;
  if (index_low(own) != index_low(index) || index_end(own) != index_end(index)) return false;
  found->score =
      own == index ? reduction_body(top) : substitute(ir, reduction_body(top), own, index);
  Path path = {ir, found->score, top, index, .keeps_fusion = true};
  found->at_top = follow_exponent(&path, power);
  found->rate = path.rate;
  return found->at_top && path.addends == 1 &&
         (falls_with(ir, power, top, path.rate) ||
          falls_with(ir, power, finite_or_zero(ir, top), path.rate));
}

// A value is free of the maximum, proportional to exp(-maximum), or neither.
static const char proportional, neither;

static const char *degree_of(const ExprMap *degrees, const Expr *expr) {
  const char *of[3] = {0};
  bool free = true;
  for (int i = 0; i < expr->count; i++) {
    const char *degree = map_get(degrees, expr->args[i]);
    free &= !degree;
    if (i < 3) of[i] = degree;
  }
  if (free) return NULL;
  const char *product = of[0] && of[1] ? &neither : of[0] ? of[0] : of[1];
  switch (expr->op) {
  case OP_NEGATE: return of[0];
  case OP_CAST: return type_is_float(expr->type) ? of[0] : &neither;
  case OP_MULTIPLY: return product;
  case OP_DIVIDE: return of[1] ? &neither : of[0];
  case OP_ADD:
  case OP_SUBTRACT: return of[0] == of[1] ? of[0] : &neither;
  case OP_FMA: return product == of[2] ? product : &neither;
  default: return &neither;
  }
}

static bool is_proportional(Arena *arena, const Following *found) {
  ExprMap degrees = {.arena = arena};
  const Expr *body = reduction_body(found->sum);
  ExprList nodes = walk(arena, body);
  FOR_EACH (node, nodes) {
    const char *degree = *node == found->top     ? &neither
                         : *node == found->power ? &proportional
                                                 : degree_of(&degrees, *node);
    if (degree) map_put(&degrees, *node, degree);
  }
  return map_get(&degrees, body) == &proportional;
}

const Following *following_of(Ir *ir, const Expr *sum) {
  if (sum->op != OP_SUM || sum->nesting < 2) return NULL;
  ExprList powers = walk_all(ir->arena, &sum->args[1], 1, outside_reductions, NULL);
  FOR_EACH (power, powers) {
    if (((*power)->op != OP_EXP && (*power)->op != OP_EXP2) || !(*power)->nesting) continue;
    ExprList tops = walk_all(ir->arena, power, 1, outside_reductions, NULL);
    FOR_EACH (top, tops) {
      Following found = {sum, *top, .power = *power};
      if (is_against(ir, &found) && is_proportional(ir->arena, &found))
        return arena_copy(ir->arena, &found, sizeof found);
    }
  }
  return NULL;
}

const Expr *followed_maximum(Ir *ir, const Expr *sum) {
  const Following *found = following_of(ir, sum);
  return found && reduction_index(found->top) == reduction_index(sum) ? found->top : NULL;
}

const Expr *rate_times(Ir *ir, Rate rate, Type type, double scale) {
  const Expr *constant = ir_real(ir, type, rate.constant * scale);
  if (!rate.varying) return constant;
  return rate.constant * scale == 1 ? rate.varying : times(ir, rate.varying, constant);
}

const Expr *exponent_against(Ir *ir, Rate rate, const Expr *score, const Expr *top) {
  const Expr *gap = minus(ir, score, finite_or_zero(ir, top));
  return rate.constant == 1 && !rate.varying ? gap
                                             : times(ir, gap, rate_times(ir, rate, gap->type, 1));
}

const Expr *rescaled(Ir *ir, const Expr *sum, Rate rate, const Expr *own, const Expr *top) {
  const Expr *factor = simple(ir, OP_EXP, exponent_against(ir, rate, own, top));
  return times(ir, sum, simple_cast(ir, sum->type, factor));
}

// exp(x) for an x that is 0, infinite or NaN.
static const Expr *exponential_of_limit(Ir *ir, const Expr *x) {
  return simple(ir, OP_MAX, plus(ir, x, ir_real(ir, x->type, 1)), ir_real(ir, x->type, 0));
}

const Expr *term_against(Ir *ir, const Following *following, const Expr *top) {
  Expr model = *following->power;
  model.op = OP_EXP;
  const Expr *exponent = exponent_against(ir, following->rate, following->score, top);
  Rewrite *replacing = rewrite_create(ir);
  rewrite_as(replacing, following->power,
             top == following->score ? exponential_of_limit(ir, exponent)
                                     : simple_like(ir, &model, &exponent));
  return rewrite(replacing, reduction_body(following->sum));
}

const Expr *finished_sum(Ir *ir, const Following *following) {
  const Expr *sum = following->sum, *top = following->top, *index = reduction_index(sum);
  const Expr *has_terms = below(ir, index_low(index), index_end(index));
  if (following->at_top == minus(ir, top, top))
    return simple(ir, OP_SELECT, both(ir, has_terms, is_void(ir, top)), ir_real(ir, sum->type, NAN),
                  sum);
  const Expr *factor = simple_like(ir, following->power, &following->at_top);
  return simple(ir, OP_SELECT, has_terms, times(ir, sum, simple_cast(ir, sum->type, factor)), sum);
}

const Expr *centring_sum(Arena *arena, const Expr *sum) {
  const Expr *square = reduction_body(sum), *index = reduction_index(sum);
  if (sum->op != OP_SUM || !type_is_float(sum->type) || square->op != OP_MULTIPLY ||
      square->args[0] != square->args[1] || square->args[0]->op != OP_SUBTRACT)
    return NULL;
  const Expr *x = square->args[0]->args[0], *centre = square->args[0]->args[1];
  if (centre->needs & index->uses) return NULL;
  ExprList nodes = walk_all(arena, &centre, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_SUM && reduction_index(*node) == index && reduction_body(*node) == x)
      return *node;
  }
  return NULL;
}
