// A product of a matrix with its own transpose needs only half of its sums.
#ifndef TKC_SCHEDULE_PRODUCT_SYMMETRIC_H
#define TKC_SCHEDULE_PRODUCT_SYMMETRIC_H

#include "compiler/schedule/product/product.h"
#include "compiler/schedule/schedule.h"

// Offers to store the lower triangle first, and to read the upper one from its mirror image.
void offer_mirrored(const Product *p, Offers *offers);

#endif
