// Lets independent stages share a launch, each with its own range of blocks. A stage moves ahead of
// those that it does not depend on to do so.
#ifndef TKC_PLAN_SHARE_H
#define TKC_PLAN_SHARE_H

#include "compiler/schedule/schedule.h"

// A stage in a launch.
typedef struct {
  Stage stage;
  Proposal proposal;  // at first that of variant 0, and only if the stage is left to the layouts
  const char *symbol; // of the launch, once this part has named it and so stays its last
} Part;

// The slowest part comes last. It names the launch, and is the one that a tuner varies.
typedef LIST(Part) Parts;
typedef LIST(Parts) PartsList;

// One item for each launch, but for what add_zeroing adds.
PartsList share_launches(Compilation *c, StageList stages);

// Fills `scratch` with zeros, in one of the last `launches` or in a new one after them.
void add_zeroing(Compilation *c, PartsList *launches, const Tensor *scratch);

// The size of the launch's blocks.
int shared_block_threads(Parts parts);

// Whether the last part may take any of its variants, since no other needs a size of block.
bool is_tunable(Parts parts);

// In microseconds: by how much sharing launches beats giving each stage and each zeroing its own.
double time_saved_by_sharing(Compilation *c, StageList stages);

#endif
