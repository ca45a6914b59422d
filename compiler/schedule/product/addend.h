// Two products that add, as in `x w + scale * (h b)`, are one main loop over both depths. The
// addend goes first, its sums are multiplied by its scale, and the other goes on from there.
#ifndef TKC_SCHEDULE_PRODUCT_ADDEND_H
#define TKC_SCHEDULE_PRODUCT_ADDEND_H

#include "compiler/schedule/product/product.h"

// For a product with one other reduction. `joined` gets the `addend`, and a stage without it.
// It may be `p` itself.
bool find_addend(const Product *p, Product *joined);

#endif
