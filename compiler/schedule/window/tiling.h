// How a pipeline is dealt out: patches to threads, a tile of them to each block, and a box in
// shared memory to each step but the last.
#ifndef TKC_SCHEDULE_WINDOW_TILING_H
#define TKC_SCHEDULE_WINDOW_TILING_H

#include "compiler/schedule/window/patch.h"

enum { REGISTER_FILE = 65536 };

// By the last step's rows.
typedef struct {
  int points[MOST_AXES];  // of a patch
  int patches[MOST_AXES]; // of a tile
  int turns;              // tiles that a block adds to its totals; 1 if there are none
  int registers;          // that a thread is estimated to need
  int streams;            // nothing slides, so each of its loads goes to memory
  unsigned versioned;     // a bit for each step whose interior has its own code
} WindowTiling;

// One row of a step's box. Places are counted from scale times the tile's first point.
typedef struct {
  int first, patches; // what is worked out
  int start, length;  // what is allotted, which covers even the reads whose results are dropped
} BoxRow;

typedef struct {
  BoxRow rows[MOST_AXES];
  int patches, elements;
  int offset; // in bytes, of its first tensor; the others follow
} StepBox;

typedef struct {
  StepBox *boxes; // for each step; the last one's is the tile, and takes no memory
  int threads, shared_bytes;
} BlockPlan;

BlockPlan plan_block(const Pipeline *pipeline, const WindowTiling *tiling);

// Where one of a step's tensors starts in shared memory.
int box_offset(const PipelineStep *step, const StepBox *box, const Tensor *tensor);

// How many tiles lie along one of the last step's rows, or along all those at `levels`.
const Expr *tiles_along(const Pipeline *pipeline, const WindowTiling *tiling, int row);
const Expr *tiles_across(const Pipeline *pipeline, const WindowTiling *tiling, Levels levels);

// How many blocks share the tiles that each total is taken over.
const Expr *parts_of_totals(const Pipeline *pipeline, const WindowTiling *tiling);

const Expr *window_blocks(const Pipeline *pipeline, const WindowTiling *tiling);

#endif
