// What is known of an integer from its operands alone.
#ifndef TKC_IR_RANGE_H
#define TKC_IR_RANGE_H

#include "compiler/ir/expr.h"

typedef __int128 Wide; // holds a product of two i64

// Sets `range` and `zeros` of a node that is being made.
void range_derive(Expr *expr);

// Whether an integer sum, difference, product or negation may leave its type.
bool range_may_wrap(const Expr *expr);

static inline bool range_within(Range range, int64_t low, int64_t high) {
  return low <= range.low && range.high <= high;
}
static inline bool range_fits(Range range, Type type) {
  return range_within(range, type_info[type].lowest, type_info[type].highest);
}

// So far from the ends of i64 that a sum or difference of two cannot wrap.
static inline bool is_moderate(const Expr *expr) {
  return range_within(expr->range, INT64_MIN / 4, INT64_MAX / 4);
}

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

// `divisor` is positive.
static inline int64_t divide_down(int64_t value, int64_t divisor) {
  return value / divisor - (value % divisor < 0);
}
static inline int64_t divide_up(int64_t value, int64_t divisor) {
  return value / divisor + (value % divisor > 0);
}

#endif
