// Makes two rows of one that is read under `// c` or `% c`: the group, and the member within it.
// The division then simplifies away, and what only the group decides lacks an index.
#ifndef TKC_TRANSFORM_DIVIDE_H
#define TKC_TRANSFORM_DIVIDE_H

#include "compiler/stage/stage.h"

typedef struct {
  const Expr *row; // null if there is none
  int64_t members;
} RowGroups;

// What `node` makes of one of the stage's rows, if it divides that into whole groups.
RowGroups groups_made_by(Ir *ir, const Stage *stage, const Expr *node);

// The group takes the row's level, and the member the next. All the stores must have just the rows
// as their indices.
Stage divide_row(Ir *ir, const Stage *stage, RowGroups groups);

#endif
