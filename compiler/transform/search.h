// Keeping the place of the best term costs more than a minimum does. So a search first finds the
// best group of neighbouring terms, and then looks through that group alone.
#ifndef TKC_TRANSFORM_SEARCH_H
#define TKC_TRANSFORM_SEARCH_H

#include "compiler/stage/stage.h"

// False, and the stage is left alone, unless its row reductions are searches and extremes of one
// column, and none needs another.
bool search_by_groups(Ir *ir, Stage *stage, int terms);

#endif
