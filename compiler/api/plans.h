// A kernel's table of plans: one for each context, and each set of types and facts.
#ifndef TKC_API_PLANS_H
#define TKC_API_PLANS_H

#include "compiler/api/precedent.h"
#include "compiler/api/specialise.h"

struct tk_plan {
  tk_plan *next; // in its bucket
  Context *context;
  const int64_t *key;
  int key_length;
  atomic_bool replaced; // by tuning
  LoadedPlan *loaded;

  Arena arena; // holds all that the plan points to
  const tk_kernel *kernel;
  const Type *types;
  const Precedent *precedent;
  Facts facts;
  Plan plan;
  tk_plan_info is;
};

// A plan that plans_find gave for these shapes, if the sorted call follows its precedent; else
// null. It may be of another context on the call's device.
tk_plan *plans_recall(PlanTable *table, Binding *binding);

// Finds the plan for a call, or compiles and loads it. `context` is current.
tk_status plans_find(PlanTable *table, const Binding *binding, Context *context, tk_plan **plan);

// A plan that is in no table. Destroying null does nothing.
tk_status plan_create(const Binding *binding, Context *context, int candidate, tk_plan **plan);
void plan_destroy(tk_plan *plan);

// Takes over `plan`, which later calls find in place of any other. That one lives on.
void plans_replace(PlanTable *table, tk_plan *plan);

void plans_destroy(PlanTable *table);

#endif
