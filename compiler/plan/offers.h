// Where a statement's offers come from: the schedules, and the transformations that lead to them.
#ifndef TKC_PLAN_OFFERS_H
#define TKC_PLAN_OFFERS_H

#include "compiler/plan/planner.h"

// They are asked in order, the likeliest to win first. One at least makes an offer that fits.
enum { OFFER_SOURCES = 20 };

void make_offers(const Planner *planner, int source, const Stage *statement, StageList placed,
                 Offers *offers);

#endif
