// Whether a stage is a contraction that is worth tiling.
#ifndef TKC_SCHEDULE_PRODUCT_RECOGNISE_H
#define TKC_SCHEDULE_PRODUCT_RECOGNISE_H

#include "compiler/schedule/product/product.h"

// `p->stage` may then be another form of `stage`. If it is none, `*note` may say what stood in the
// way.
bool recognise_product(Compilation *c, const Stage *stage, Product *p, const char **note);

bool fills_tiles(const Product *p);

// Whether the stage also reduces a reduction, as in a softmax of a product.
bool reduces_a_reduction(const Product *p);

#endif
