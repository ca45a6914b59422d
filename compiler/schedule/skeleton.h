// Some schedules take a whole stage, and run it as a hand-written skeleton from
// compiler/cuda/device whose hooks the compiler fills in.
#ifndef TKC_SCHEDULE_SKELETON_H
#define TKC_SCHEDULE_SKELETON_H

#include "compiler/fuse/cut.h"
#include "compiler/loop/statement.h"

// The first member of what such a schedule has decided.
typedef struct Skeleton {
  const char *name; // for the report, with its parameters
  // Since the claim, reads in the stage may have been turned to a copy of their tensor. So this
  // takes its expressions from `stage`, and none from the time of the claim.
  Function (*lower)(Compilation *c, const Stage *stage);
} Skeleton;

// A Claim that offers the stage to each of them in turn.
void claim_for_a_skeleton(Compilation *c, Stage *stage, TensorList *made);

#endif
