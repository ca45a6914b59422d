// Products that share one operand, such as the projections to queries, keys and values, are one
// product with their other operands laid end to end. Their widths may differ.
#ifndef TKC_SCHEDULE_PRODUCT_CONCATENATE_H
#define TKC_SCHEDULE_PRODUCT_CONCATENATE_H

#include "compiler/schedule/product/product.h"

// One stage for all the products of `stages`, none of which may depend on another. Each store keeps
// to its own stretch of the joined index by a condition. False if they are not of that form.
bool concatenate_products(Compilation *c, StageList stages, Stage *result);

#endif
