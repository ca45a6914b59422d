// Tiles cover a rectangle of results. These offer a product that is stored over another domain as
// one that is stored over a rectangle, under a condition.
#ifndef TKC_SCHEDULE_PRODUCT_RAGGED_STORES_H
#define TKC_SCHEDULE_PRODUCT_RAGGED_STORES_H

#include "compiler/schedule/schedule.h"

void offer_over_rectangle(Compilation *c, const Stage *statement, Offers *offers);

#endif
