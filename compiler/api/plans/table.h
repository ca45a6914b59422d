// A kernel's table of plans: one for each context, and each set of types and facts. Past
// MOST_PLANS, those that were used longest ago go. Prepared and captured plans stay, and do not
// count.
#ifndef TKC_API_PLANS_TABLE_H
#define TKC_API_PLANS_TABLE_H

#include "compiler/api/plans/plan.h"

enum { MOST_PLANS = 256 };

// A plan that either of these two gives is held: it stays until it is released.

// A plan that plans_find gave for these shapes, if the sorted call follows its precedent; else
// null. It may be of another context on the call's device.
tk_plan *plans_recall(PlanTable *table, Binding *binding);

// Finds the plan for a call, or compiles and loads it; null on failure. `context` is current.
tk_status plans_find(PlanTable *table, const Binding *binding, Context *context, tk_plan **plan);

// Releasing null does nothing.
void plans_release(PlanTable *table, tk_plan *plan);

// Takes over `plan` if it succeeds. Later calls find that in place of any other.
tk_status plans_replace(PlanTable *table, tk_plan *plan);

void plans_destroy(PlanTable *table);

#endif
