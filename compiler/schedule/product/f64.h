// The schedule of f64 products on the tensor cores: see compiler/cuda/device/product_f64.cuh.
#ifndef TKC_SCHEDULE_PRODUCT_F64_H
#define TKC_SCHEDULE_PRODUCT_F64_H

#include "compiler/schedule/product/mma.h"

enum { F64_VARIANTS = 4 };

// Whether it is one sum of products of two f64 operands, on a GPU that is fast at those.
bool suits_f64_mma(const Product *p);

// Sets the proposal's words and cost. Variant 0 is the likeliest to be fastest.
const MmaShape *propose_f64_mma(const Product *p, int variant, Proposal *proposal);

Function lower_f64_mma(const Product *p, const MmaShape *shape);

#endif
