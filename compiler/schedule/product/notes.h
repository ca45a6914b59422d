// Sentences for the plan's report: why a product missed the tensor cores, and what would fix it.
#ifndef TKC_SCHEDULE_PRODUCT_NOTES_H
#define TKC_SCHEDULE_PRODUCT_NOTES_H

#include "compiler/schedule/product/product.h"

// For a stage in which no contraction was found. Null unless only a range stands in the way.
const char *note_on_no_product(Compilation *c, const Stage *stage, ExprList reductions);

// For a contraction that the tensor cores cannot take. Null unless its writer could change that,
// and would gain by it.
const char *note_on_operands(const Product *p);

#endif
