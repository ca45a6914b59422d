// A chain is statements with no loop that work on a batch of small problems, such as the elements
// of a mesh or the atoms of a molecule. Each problem needs only its own slice of what the earlier
// statements made, so one launch runs them all as it would a loop's, and those slices stay on chip.
#ifndef TKC_PLAN_CHAINS_H
#define TKC_PLAN_CHAINS_H

#include "compiler/plan/planner.h"

// The statements, reordered, with one stage in the place of each chain. Empty if there is no chain.
StageList form_chains(const Planner *planner, StageList statements);

#endif
