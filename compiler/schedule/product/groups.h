// A product whose rows each choose their matrix by data, as in a mixture of experts, has no tile
// that shares an operand. Dealing the rows of each group to tiles of their own makes it a batch of
// plain products. The same sort makes a ragged sum of its gradient, whose terms each belong to one
// group. The tables for these are worked out on the device.
#ifndef TKC_SCHEDULE_PRODUCT_GROUPS_H
#define TKC_SCHEDULE_PRODUCT_GROUPS_H

#include "compiler/schedule/schedule.h"

void offer_grouped(Compilation *c, const Stage *statement, Offers *offers);

#endif
