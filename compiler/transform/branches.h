// A choice by an index between reductions, as in a concatenation of two products, would have every
// point work out both. So the index's range is cut where the choice changes. A short index, such
// as that of a complex number's parts, is written out instead.
#ifndef TKC_TRANSFORM_BRANCHES_H
#define TKC_TRANSFORM_BRANCHES_H

#include "compiler/stage/stage.h"

// One or two statements that do the work of the normalised `statement`, or none.
StageList split_at_branch(Ir *ir, const Stage *statement);

#endif
