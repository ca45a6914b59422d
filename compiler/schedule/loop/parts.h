// Finds the axes along which a nest's state falls into parts.
#ifndef TKC_SCHEDULE_LOOP_PARTS_H
#define TKC_SCHEDULE_LOOP_PARTS_H

#include "compiler/schedule/loop/nest.h"

// While the nest is one loop whose passes touch only their own slices, makes an axis of its passes.
void part_passes(Nest *nest, int depth);

// Makes an axis of each dimension that the statements all keep to, if it is of the kind.
void part_tensors(Nest *nest, PartKinds kinds);

#endif
