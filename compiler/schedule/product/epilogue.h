// Statements that can share the launch of a product before them.
#ifndef TKC_SCHEDULE_PRODUCT_EPILOGUE_H
#define TKC_SCHEDULE_PRODUCT_EPILOGUE_H

#include "compiler/stage/stage.h"

// Joins to each statement with a contraction those right after it that can be its epilogue, or
// that are its siblings, or that reduce it as it does. Keeps the result in `c` too.
StageList join_epilogues(Compilation *c, StageList statements);

#endif
