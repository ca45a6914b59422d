// Offers in which several products share one main loop. Only the wgmma skeleton runs these.
#ifndef TKC_SCHEDULE_PRODUCT_JOIN_H
#define TKC_SCHEDULE_PRODUCT_JOIN_H

#include "compiler/schedule/product/product.h"
#include "compiler/schedule/schedule.h"

// For a product that is added to another: see addend.h.
void offer_with_addend(const Product *p, Offers *offers);

// For skinny products that share an operand, in this stage or with a placed one: see concatenate.h.
void offer_concatenated(const Product *p, StageList placed, Offers *offers);

#endif
