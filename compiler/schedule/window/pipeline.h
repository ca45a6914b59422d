// A window stage is a pipeline of steps. A block runs all of them for one tile of the last step's
// rows. Each earlier step is worked out over a box, the tile with the halo that its readers need,
// and stays in shared memory.
#ifndef TKC_SCHEDULE_WINDOW_PIPELINE_H
#define TKC_SCHEDULE_WINDOW_PIPELINE_H

#include "compiler/schedule/window/pairs.h"
#include "compiler/schedule/window/slide.h"

// How a step's box lies along one of its rows. For a tile from `first` to `last`, its readers need
// scale * first + low to scale * last + high.
typedef struct {
  int follows; // the last step's row, or NO_AXIS if the box holds all of this row
  int scale;
  int64_t low, high;
} Halo;

typedef struct {
  Stage stage;    // with its windows written out
  ExprList nodes; // in an order that keeps few of them live
  ExprList reads;
  Paired paired;
  const Expr *fault;    // the number of its bounds error, or 0; the stage has no store for that
  int order[MOST_AXES]; // the rows, from the slowest in memory to the fastest
  Halo halos[MOST_AXES];
  bool is_read_outside; // its tensors' bounds, so its box must hold zeros there
} PipelineStep;

// A step's read of an earlier one, along one row of that.
typedef struct {
  int reader, writer, row;
  Slide slide;
} PipelineLink;

typedef struct {
  Compilation *c;
  LIST(PipelineStep) steps;
  LIST(PipelineLink) links;
  Local **totals; // by the last step's stores: the array of a thread's totals, or null
  bool has_totals;
  Levels kept; // the rows that totals are not taken over
} Pipeline;

// False if a step reads an earlier one at places that no small box holds.
bool make_pipeline(Compilation *c, const Stage *stage, Pipeline *pipeline);

static inline const PipelineStep *last_step(const Pipeline *pipeline) {
  return &pipeline->steps.items[pipeline->steps.count - 1];
}

// The step that leaves `tensor` in shared memory, or null if it is in the GPU's memory.
const PipelineStep *step_holding(const Pipeline *pipeline, const Tensor *tensor);

// What a store's points need worked out: its value, before any rounding that storing does.
const Expr *stored_value(const Store *store);

#endif
