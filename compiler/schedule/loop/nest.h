// A nest is the loops and statements that one launch runs. Its state is the tensors that it writes.
//
// The state falls into parts that never touch each other, such as the channels of a scan. Each axis
// of the parts is a leaf, like a loop's pass, so a statement keeps only its own indices, and says
// what one part does. A statement that lacks an axis does the same in all the parts along it.
#ifndef TKC_SCHEDULE_LOOP_NEST_H
#define TKC_SCHEDULE_LOOP_NEST_H

#include "compiler/stage/stage.h"

typedef struct Step Step;
typedef LIST(Step) Steps;
typedef LIST(Step *) StepList;

// An element that a step reads or writes, as a read.
typedef struct {
  const Expr *element;
  Levels visible; // the statement's indices that no reduction around it hides
  bool writes;
} Touch;

typedef LIST(Touch) Touches;

// A loop if it has a `pass`, and otherwise a statement. Reads name their buffers' first versions.
struct Step {
  const Expr *pass, *passes;
  Steps body;
  int number;      // among the loops, or among the statements
  Touches touches; // once the nest is complete

  Store store;
  Store joined;  // the same, with one index for all of its own if their ranges allow
  Store in_runs; // and with all but a short one, along which a thread reuses what it reads
  unsigned axes; // of the parts, that it has
  bool reads_other_passes; // of its own target, only its own element and what other passes write
  bool reads_the_past;     // only slices from before the first pass of the loop that follows
};

typedef struct {
  const Tensor *tensor;     // the first version
  unsigned axes;            // of the parts, that it has
  unsigned part_dimensions; // those that they subscript
  int dimensions[MAX_RANK]; // by axis
  int groups[MAX_RANK];     // by dimension: those that one index runs over have one number
  int writers;
  int first_step, last_step; // that need it, of those outside all loops
  bool is_read, is_scattered, is_atomic;
  bool comes_in, goes_out; // from before the launch, and to after it
} State;

typedef struct {
  Compilation *c;
  Steps steps;
  ExprList axes; // the last is likeliest to lie along memory
  LIST(State) states;
  StepList all, loops;       // in the order of the source
  bool fetches;              // see slices.h
  bool writes_out_triangles; // a short range that varies runs to its longest, under a guard
  bool has_wavefronts;
  bool diverges; // parts may run loops of different lengths
} Nest;

// What a launch is asked to run. `outside` are the buffers that may be needed after it.
typedef struct {
  StageList statements;
  BufferList outside;
  int depth; // of the loops that repeat the launch
} Region;

enum { SHORT_AXIS = 64 };

typedef enum {
  PARTS_NONE,
  PARTS_OF_TENSORS,
  PARTS_BUT_A_SHORT_AXIS, // which a team shares out instead, so that it moves in vectors
  PARTS_OF_LONG_AXES,     // so that a team can share what its part has along short ones
  PARTS_IN_WAVEFRONTS,    // those of the tensors, once tables are filled by diagonals
  PARTS_OF_PASSES,        // the passes of outer loops too, where none needs another's results
} PartKinds;

// Null if one launch cannot run the region, or if it has no parts of the kind, or nothing to fetch.
const Nest *find_nest(Compilation *c, const Region *region, PartKinds kinds, bool fetches);

// Null for a tensor that the nest does not write.
State *state_of(const Nest *nest, const Tensor *tensor);

// How many elements one part has; 0 if that is not fixed, or vast.
int own_elements(const State *state);

static inline bool is_own_dimension(const State *state, int dimension) {
  return !(state->part_dimensions >> dimension & 1);
}
static inline unsigned all_axes(const Nest *nest) { return (1U << nest->axes.count) - 1; }
static inline const Expr *axis_extent(const Expr *axis) { return axis->as.given->below; }

#endif
