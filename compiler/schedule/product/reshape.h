// Changes to a stage that bring its contraction into a form that the schedules take. Each gives
// false, and leaves `result` alone, if it does not apply.
#ifndef TKC_SCHEDULE_PRODUCT_RESHAPE_H
#define TKC_SCHEDULE_PRODUCT_RESHAPE_H

#include "compiler/schedule/product/product.h"
#include "compiler/transform/cut.h"

// Makes two rows of one that a reduction reads under `// c`, as in a grouped convolution.
bool split_grouped_row(Compilation *c, const Stage *stage, Stage *result);

// Makes several indices of one of the depth that is read under `// c` or `% c`, as when taps and
// channels are counted together. Gives the product as it is if there is none.
Product with_depth_separated(const Product *p);

// Moves factors that do not vary with the depth out of sums of products.
bool move_common_factors(const Product *p, Stage *result);

// Makes one nest of a sum of scaled sums, `sum[g](sum[k](a * b) * s[g])`, with the scale in its
// term.
bool move_scales_inward(Compilation *c, const Stage *stage, Stage *result);

// Sums products of bytes in i32 where that is exact, and moves their zero points out of the sum.
bool sum_as_bytes(Compilation *c, const Stage *stage, Stage *result);

// Makes 16-bit floats of 8-bit integers, if no sum of their products can be too large for f32.
bool sum_integers_as_floats(const Product *p, Stage *result);

typedef struct {
  const Expr *index; // of the depth
  int64_t length;    // of a part, along that index
} DepthSplit;

// The split that comes nearest to so many `parts`. Equal parts are preferred, if they are less than
// `slack` times as long.
DepthSplit choose_split(const Product *p, int parts, double slack);

// Leaves the parts of each reduction to earlier stages, and combines them in order.
bool split_depth(const Product *p, DepthSplit split, Stage *result, TensorList *made);

// Stores what the stage reduces besides its contraction, and the reductions in its operands.
bool cut_other_reductions(const Product *p, Stage *result, TensorList *made);

// Stores the contraction itself, for all its readers to share.
bool cut_product(const Product *p, Stage *result, TensorList *made);

// The stage with each of `olds` replaced, wherever the contraction's indices are in scope.
Stage replace_in_product(const Product *p, ExprList olds, ExprList news);

#endif
