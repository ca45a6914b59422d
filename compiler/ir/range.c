#include "compiler/ir/range.h"

#include "compiler/ir/combiner.h"
#include "compiler/ir/kernel.h"
#include "compiler/ir/pattern.h"
#include "runtime/plan.h"

#include <math.h>

enum { DEEPEST_CLAMP = 4 };

typedef struct {
  Wide low, high;
} WideRange;

static Range whole(Type type) { return (Range){type_info[type].lowest, type_info[type].highest}; }

static Range either(Range a, Range b) {
  return (Range){smaller(a.low, b.low), larger(a.high, b.high)};
}

static Range range_of_any(const Expr *const *exprs, int count) {
  Range range = exprs[0]->range;
  for (int i = 1; i < count; i++) range = either(range, exprs[i]->range);
  return range;
}

static WideRange product_range(Range a, Range b) {
  Wide corners[] = {(Wide)a.low * b.low, (Wide)a.low * b.high, (Wide)a.high * b.low,
                    (Wide)a.high * b.high};
  WideRange range = {corners[0], corners[0]};
  for (int i = 1; i < 4; i++) {
    if (corners[i] < range.low) range.low = corners[i];
    if (corners[i] > range.high) range.high = corners[i];
  }
  return range;
}

static WideRange unwrapped_range(const Expr *expr) {
  Range a = expr->args[0]->range, b = expr->args[expr->count - 1]->range;
  switch (expr->op) {
  case OP_ADD: return (WideRange){(Wide)a.low + b.low, (Wide)a.high + b.high};
  case OP_SUBTRACT: return (WideRange){(Wide)a.low - b.high, (Wide)a.high - b.low};
  case OP_MULTIPLY: return product_range(a, b);
  default: return (WideRange){-(Wide)a.high, -(Wide)a.low};
  }
}

bool range_may_wrap(const Expr *expr) {
  WideRange range = unwrapped_range(expr);
  return range.low < type_info[expr->type].lowest || range.high > type_info[expr->type].highest;
}

static Range quotient_range(Range a, Range b, Type type) {
  if (b.low < 0) return whole(type);
  int64_t least = larger(b.low, 1), most = larger(b.high, 1);
  Range range = {divide_down(a.low, a.low < 0 ? least : most),
                 divide_down(a.high, a.high < 0 ? most : least)};
  return b.low == 0 ? either(range, (Range){0, 0}) : range;
}

// A count that is negative shifts all out.
static Range shifted_range(Range a, Range count) {
  int64_t least = count.low < 0 ? 0 : smaller(count.low, 63);
  int64_t most = count.low < 0 ? 63 : smaller(count.high, 63);
  return either((Range){a.low >> least, a.high >> least}, (Range){a.low >> most, a.high >> most});
}

static Range range_between(Range low, Range end) {
  return (Range){low.low, end.high > low.low ? end.high - 1 : low.low};
}

static Range binary_range(const Expr *expr) {
  Range a = expr->args[0]->range, b = expr->args[1]->range;
  if (is_search(expr)) return either(a, (Range){-1, -1});
  switch (expr->op) {
  case OP_FLOOR_DIVIDE: return quotient_range(a, b, expr->type);
  case OP_MODULO:
    if (b.low < 0) break;
    return (Range){0, smaller(larger(b.high, 1) - 1, a.low >= 0 ? a.high : INT64_MAX)};
  case OP_BIT_AND:
    if (a.low < 0 && b.low < 0) break;
    return (Range){0, smaller(a.low < 0 ? INT64_MAX : a.high, b.low < 0 ? INT64_MAX : b.high)};
  case OP_BIT_OR:
  case OP_BIT_XOR:
    if (a.low < 0 || b.low < 0) break;
    return (Range){0, INT64_MAX >> (63 - levels_above((uint64_t)(a.high | b.high)))};
  case OP_SHIFT_LEFT:
    if (a.low < 0 || !range_within(b, 0, 62) || a.high > type_info[expr->type].highest >> b.high)
      break;
    return (Range){a.low << b.low, a.high << b.high};
  case OP_SHIFT_RIGHT: return shifted_range(a, b);
  case OP_MIN: return (Range){smaller(a.low, b.low), smaller(a.high, b.high)};
  case OP_MAX: return (Range){larger(a.low, b.low), larger(a.high, b.high)};
  case OP_INDEX: return range_between(a, b);
  case OP_POSITION: return (Range){0, larger(b.high, 1) - 1};
  default: break;
  }
  return whole(expr->type);
}

// It is -1 only if the rank may have no term.
static Range place_range(const Expr *ranked) {
  const Expr *index = reduction_index(ranked);
  Range rank = rank_of(ranked)->range;
  bool exists =
      rank.low >= 0 && (Wide)index_low(index)->range.high + rank.high < index_end(index)->range.low;
  return exists ? index->range : either(index->range, (Range){-1, -1});
}

// A tensor of places is there to be used as subscripts, which then need no check. A read outside it
// gives 0.
static Range element_range(const Tensor *tensor) {
  const Expr *value =
      tensor->kind == TENSOR_LET || tensor->kind == TENSOR_DEFINED ? tensor->value : NULL;
  if (!value || !is_ranked(value->op == OP_CAST ? value->args[0] : value) || tensor->previous)
    return whole(tensor->type);
  return either(value->range, (Range){0, 0});
}

// What a float lies between, unless it is NaN, as far as clamping and rounding tell.
static double float_bound(const Expr *expr, bool above, int depth) {
  double unbounded = above ? INFINITY : -INFINITY;
  if (is_constant(expr)) return isnan(expr->as.value.real) ? unbounded : expr->as.value.real;
  if (depth == DEEPEST_CLAMP) return unbounded;
  switch (expr->op) {
  case OP_MIN:
  case OP_MAX:
    return (expr->op == OP_MIN ? fmin : fmax)(float_bound(expr->args[0], above, depth + 1),
                                              float_bound(expr->args[1], above, depth + 1));
  case OP_FLOOR:
  case OP_CEIL:
  case OP_TRUNC:
  case OP_ROUND: return (above ? ceil : floor)(float_bound(expr->args[0], above, depth + 1));
  default: return unbounded;
  }
}

// The cast truncates and saturates, and makes 0 of NaN.
static Range truncated_range(const Expr *from, Type target) {
  Range range = whole(target);
  double low = float_bound(from, false, 0), high = float_bound(from, true, 0);
  if (target != TYPE_BOOL && low > (double)range.low) range.low = (int64_t)fmin(low, 0);
  if (target != TYPE_BOOL && high < (double)range.high) range.high = (int64_t)fmax(high, 0);
  return range;
}

static Range range_of(const Expr *expr) {
  switch (expr->op) {
  case OP_CONSTANT: return (Range){expr->as.value.integer, expr->as.value.integer};
  case OP_SIZE: return (Range){0, LARGEST_RUN_TIME_SIZE};
  case OP_GIVEN: return expr->as.given->range;
  case OP_COUNTER: return range_between(expr->as.loop->low->range, expr->as.loop->end->range);
  case OP_READ:
  case OP_LOAD: return element_range(expr->as.tensor);
  case OP_LOCAL: return expr->as.local->range;
  case OP_CALL: return whole(expr->type);
  case OP_POPCOUNT: return (Range){0, 64};
  case OP_LOOKUP: return expr->as.constants->range;
  case OP_CONSTANTS: return range_of_any(expr->args, expr->count);
  case OP_BITS:
    if (expr->type == TYPE_I64) return whole(TYPE_I64);
    return (Range){0, (INT64_C(1) << format_bits(expr->as.format)) - 1};
  case OP_FROM_BITS:
    return (Range){format_info(expr->as.format)->lowest, format_info(expr->as.format)->highest};
  case OP_RANKED_ARGMAX:
  case OP_RANKED_ARGMIN: return place_range(expr);
  case OP_SELECT: return either(expr->args[1]->range, expr->args[2]->range);
  case OP_CAST: {
    const Expr *from = expr->args[0];
    if (type_is_float(from->type)) return truncated_range(from, expr->as.target);
    return range_fits(from->range, expr->as.target) ? from->range : whole(expr->as.target);
  }
  case OP_ABS: {
    Range a = expr->args[0]->range;
    if (a.low >= 0) return a;
    if (a.low == type_info[expr->type].lowest) return whole(expr->type); // which stays negative
    return (Range){larger(-a.high, 0), larger(-a.low, a.high)};
  }
  case OP_NEGATE:
  case OP_ADD:
  case OP_SUBTRACT:
  case OP_MULTIPLY: {
    WideRange range = unwrapped_range(expr);
    return range_may_wrap(expr) ? whole(expr->type)
                                : (Range){(int64_t)range.low, (int64_t)range.high};
  }
  default: return expr->count == 2 ? binary_range(expr) : whole(expr->type);
  }
}

static int64_t zeros_of(const Expr *expr) {
  const Expr *const *args = expr->args;
  switch (expr->op) {
  case OP_CONSTANT:
    return expr->as.value.integer ? __builtin_ctzll((uint64_t)expr->as.value.integer) : 64;
  case OP_STRIDE: return expr->as.stride.zeros;
  case OP_GIVEN: return expr->as.given->zeros;
  case OP_NEGATE: return args[0]->zeros;
  case OP_MULTIPLY: return smaller(args[0]->zeros + args[1]->zeros, 64);
  case OP_ADD:
  case OP_SUBTRACT:
  case OP_MODULO:
  case OP_MIN:
  case OP_MAX: return smaller(args[0]->zeros, args[1]->zeros);
  case OP_SELECT: return smaller(args[1]->zeros, args[2]->zeros);
  default: return 0;
  }
}

void range_derive(Expr *expr) {
  if (type_is_float(expr->type)) return;
  expr->range = range_of(expr);
  expr->zeros = (uint8_t)zeros_of(expr);
}
