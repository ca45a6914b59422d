// The schedules of contractions, as the rest of the compiler sees them.
#ifndef TKC_PRODUCT_CLAIM_H
#define TKC_PRODUCT_CLAIM_H

#include "compiler/fuse/cut.h"

// Joins to each statement with a contraction those right after it that can be its epilogue, or
// that are its siblings.
StageList join_epilogues(Compilation *c, StageList statements);

// A Claim.
void claim_product(Compilation *c, Stage *stage, TensorList *made);

#endif
