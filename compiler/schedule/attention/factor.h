// Takes a reduction over the keys apart into what the skeleton computes and what is left for later.
//
// Let f be score * rate plus terms that no key changes. Then exp(f) is exp(rate * (score - top))
// times its own value at the top. The first factor can follow a running maximum, and the second
// leaves the sum, like any other factor that no key changes. Where a row's top is -inf, it is the
// second factor that makes the sum NaN.
#ifndef TKC_SCHEDULE_ATTENTION_FACTOR_H
#define TKC_SCHEDULE_ATTENTION_FACTOR_H

#include "compiler/schedule/attention/attention.h"

// Factors that have left a sum from under masks that are no bounds. Where none of `keys` passes
// `mask` the sum is 0, whatever they are.
typedef struct {
  const Expr *factors, *mask; // both null if there are none
  IndexBounds keys;
} Masked;

// The sum is outside * sum(weight * values) over `taken`, in terms of the attention's key.
typedef struct {
  IndexBounds taken;
  const Expr *outside, *weight;
  const Expr *values; // the factors that depend on both the key and the column, or null
  const Expr *score;  // if the weight holds an exponential that follows this score's maximum
  double rate;
  const Expr *guard; // if not null, the values count only where it holds
  Masked masked;
} Factored;

// Only the attention's indices are looked at. With `online`, a maximum is followed if one can be.
Factored factor_sum(Ir *ir, const Attention *attention, const Expr *sum, bool online);

// Sets `score` and `taken`.
Factored factor_maximum(Ir *ir, const Attention *attention, const Expr *maximum);

// Null stands for 1.
const Expr *product_of(Ir *ir, const Expr *a, const Expr *b);

#endif
