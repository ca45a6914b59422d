// Online rescaling. If each term of a sum is exp(rate * (score - top)) times factors without `top`,
// the maximum of the score over the same range, then the sum can be taken against a running maximum
// and rescaled whenever that moves. The two reductions then need one pass over the data.
//
// While a maximum is -inf, exponentials are taken against 0 in its place, so a masked term adds 0.
// Only the finished sum becomes NaN, if the last maximum is -inf and the formula says so.
#ifndef TKC_STAGE_ONLINE_H
#define TKC_STAGE_ONLINE_H

#include "compiler/stage/stage.h"

// How fast a natural exponent rises with a score: constant * varying.
typedef struct {
  double constant;
  const Expr *varying; // the same for all terms, and of any sign; null stands for 1
} Rate;

// The exponent of `power`, an exp or exp2, with `top` for `score`. Null unless it is a multiple of
// the score plus terms that do not use `index`.
const Expr *exponent_at_top(Ir *ir, const Expr *power, const Expr *score, const Expr *top,
                            const Expr *index, Rate *rate);

typedef struct {
  const Expr *sum, *top;
  const Expr *score;  // at the sum's index
  const Expr *power;  // the exponential in the sum's terms
  const Expr *at_top; // its exponent where the score is the top
  Rate rate;
} Following;

// Null if `sum` can follow no maximum.
const Following *following_of(Ir *ir, const Expr *sum);

// The maximum that `sum` can follow in one pass over a row, or null.
const Expr *followed_maximum(Ir *ir, const Expr *sum);

// The rate times `scale`.
const Expr *rate_times(Ir *ir, Rate rate, Type type, double scale);

// rate * (score - top), with 0 for a top of -inf.
const Expr *exponent_against(Ir *ir, Rate rate, const Expr *score, const Expr *top);

// `sum`, which was taken against `own`, as it is against `top`.
const Expr *rescaled(Ir *ir, const Expr *sum, Rate rate, const Expr *own, const Expr *top);

// A term of the sum, taken against `top`.
const Expr *term_against(Ir *ir, const Following *following, const Expr *top);

// The sum as it was written. In this, its own node stands for what its terms come to against the
// top.
const Expr *finished_sum(Ir *ir, const Following *following);

// If `sum` adds up (x - centre) squared, where the centre comes from the sum of x over the same
// index, gives that sum; otherwise null. Each part of a row can then use its own mean as its
// centre.
const Expr *centring_sum(Arena *arena, const Expr *sum);

#endif
