// A let that is read at `c // V` or by a gather would have its rows' statistics, such as a
// softmax's total, worked out for each `c`. As lets of their own they can be stored in the shape
// that they have.
#ifndef TKC_TRANSFORM_STATISTICS_H
#define TKC_TRANSFORM_STATISTICS_H

#include "compiler/ir/kernel.h"

// A checked kernel with the same meaning, or null if `kernel` has no such let.
const Kernel *name_statistics(Ir *ir, const Kernel *kernel);

#endif
