// A patch is the brick of a step's points that one thread works out. Its nodes are the step's, at
// each of those points, and what neighbouring points share is one node: a read, a let that was
// inlined, a branch of a sum. So the patch slides its registers along every axis at once.
#ifndef TKC_SCHEDULE_WINDOW_PATCH_H
#define TKC_SCHEDULE_WINDOW_PATCH_H

#include "compiler/schedule/window/pipeline.h"

// Along one row, patch number n starts at points * n + phase.
typedef struct {
  int points, phase;
} PatchAxis;

typedef struct {
  PatchAxis axes[MOST_AXES];
} PatchShape;

// Of one node. The last two are for whoever goes through the nodes in order.
typedef struct {
  int count, seen; // of its readers
  bool is_listed;
} NodeUses;

// What one store takes from each point.
typedef struct {
  const Expr **values;
  Local *totals; // for a total, the values are what its elements from `first_total` become
  int first_total, value_count;
} Results;

typedef struct {
  const PipelineStep *step;
  PatchShape shape;
  const Expr *numbers[MOST_AXES]; // indices, by row
  int points;                     // numbered in the step's order of rows
  ExprList nodes;                 // in the order to work them out
  ExprMap uses;                   // of each of those, its NodeUses
  ExprMap elements;               // of each read, an Element
  LIST(struct Piece *) pieces;
  Results *results;  // for each store
  const Expr *fault; // of any of its points
} Patch;

static inline NodeUses *uses_of_node(const Patch *patch, const Expr *node) {
  return (NodeUses *)map_get(&patch->uses, node);
}

// The shape for `step`, if the last step's patches have `points` along each of its rows.
PatchShape patch_shape(const PipelineStep *step, const int *points);

// How many patches along `row` hold a point of the step.
const Expr *patch_count(Ir *ir, const PipelineStep *step, PatchShape shape, int row);

// `numbers` range over the patches that this one stands for. Tests that all of those pass fold
// away.
Patch make_patch(const Pipeline *pipeline, const PipelineStep *step, const int *points,
                 const Expr *const *numbers);

void point_coordinates(Ir *ir, const Patch *patch, int point, const Expr **coordinates);

#endif
