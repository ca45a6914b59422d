// Sums of products, regrouped by the distributive law: `sum[k, l](a[i, k] * b[k, l] * c[l, j])` is
// two matrix products, and a sum over a product's columns is one product with their total.
#ifndef TKC_TRANSFORM_CONTRACT_H
#define TKC_TRANSFORM_CONTRACT_H

#include "compiler/stage/stage.h"

// False unless some order of summing takes far fewer terms than the one that is written.
bool reorder_contractions(Ir *ir, const Stage *statement, Stage *reordered);

#endif
