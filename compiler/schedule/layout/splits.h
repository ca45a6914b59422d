// The ways to divide a stage whose rows are too few, or too long, for one launch to run well.
#ifndef TKC_SCHEDULE_LAYOUT_SPLITS_H
#define TKC_SCHEDULE_LAYOUT_SPLITS_H

#include "compiler/transform/split.h"

typedef struct {
  LIST(Split) list;  // the likeliest to be fastest first; one with no column leaves the stage whole
  double least_time; // that any of them could take
} Splits;

Splits propose_splits(Compilation *c, const Stage *stage);

#endif
