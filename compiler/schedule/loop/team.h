// How a nest is dealt out. A team of threads runs each part from its first statement to its last.
//
// The team shares out one group of the state's dimensions, and each thread keeps its share in
// registers. Small tensors that lack those dimensions are worked out by every thread. What a thread
// needs from another lies in shared memory, and what fits in neither stays in the GPU's memory.
#ifndef TKC_SCHEDULE_LOOP_TEAM_H
#define TKC_SCHEDULE_LOOP_TEAM_H

#include "compiler/schedule/cost.h"
#include "compiler/schedule/loop/linear.h"
#include "compiler/schedule/loop/streams.h"

enum {
  NO_GROUP = -1,
  STATIC_SHARED_BYTES = 46 << 10,
  KEPT_FOR_REDUCTIONS = 4 << 10, // of shared memory, where a state takes more than can be declared
  REGISTER_FILE = 64 << 10,
  MOST_REGISTERS = 200
};

typedef enum { IN_MEMORY, IN_SHARED, IN_REGISTERS } Home;

// What is chosen. The rest of a team follows from it.
typedef struct {
  int members;       // threads in a team
  int parts;         // that a team runs side by side
  int group;         // of the dimensions that it shares out
  bool scans;        // its threads share out the passes of linear loops instead
  bool is_segmented; // and several teams share them, in segments
  bool is_grid;      // the team is all the blocks, and `members` are those of one
} TeamChoice;

typedef struct {
  bool is_unrolled;             // since its pass picks a register, or bounds a triangle
  const Recurrence *recurrence; // if it is scanned
  Feed feed;
} LoopPlan;

// One node of a statement, as a thread meets it.
typedef struct {
  const Expr *node;
  bool writes;       // it is the element that is stored
  const Expr *dealt; // the index that is shared out around it, or that it shares out; or null
  Levels unrolled;
  double runs; // for each run of the statement, in one part
  int copies;  // in the code
} Visit;

typedef LIST(Visit) Visits;

// An input that is the same in every pass, and whose elements each thread keeps in registers.
typedef struct {
  const Expr *element;
  ExprList indices;  // that it uses, by level
  const Expr *dealt; // among those, or null
} HeldInput;

typedef struct {
  const State *owner; // of the array that it lies in, which may be itself
  int pitch;          // from one part to the next
  int offset;         // of an array of its own, in bytes from the first
  bool is_padded;     // each row has one element more
} SharedPlace;

typedef struct {
  const Nest *nest;
  TeamChoice is;
  int teams;    // in a block
  int movers;   // the block has so many times its teams' threads, and the others only move streams
  int segments; // of the passes, each with its own blocks
  const Tensor *zeroed; // scratch on which blocks meet, or null
  bool is_flat;         // a block's parts may differ in any axis, and not only in the last
  Home *homes;          // by state
  SharedPlace *places;  // likewise, for those in shared memory
  LoopPlan *loops;
  LIST(HeldInput) held;
  Visits *visits;              // by statement
  int registers, shared_bytes; // for a thread, and for a block
  int relay_bytes;             // of the latter; see is_relayed
  int dynamic_bytes; // likewise: all the states there, if they are too large to be declared
  Cost cost;
} Team;

static inline int team_threads(const Team *team) { return team->teams * team->is.members; }
static inline int block_size(const Team *team) { return team_threads(team) * team->movers; }
static inline bool has_streams(const Team *team) {
  for (int i = 0; i < team->nest->loops.count; i++)
    if (team->loops[i].feed.streams.count) return true;
  return false;
}

static inline int block_parts(const Team *team) { return team->teams * team->is.parts; }

// Threads that are no power of two straddle warps, so they cannot share out a reduction.
static inline bool is_odd(const Team *team) { return team->is.members & (team->is.members - 1); }

static inline bool is_within_a_warp(const Team *team) { return WARP % team->is.members == 0; }

// How many lanes apart a team's threads lie. Neighbouring lanes that read one address of shared
// memory, as the same member of two teams often does, are served together.
static inline int member_stride(const Team *team) {
  return is_within_a_warp(team) && !team->is.scans ? WARP / team->is.members : 1;
}

static inline const SharedPlace *shared_place(const Team *team, const State *state) {
  return &team->places[state - team->nest->states.items];
}

// Of one of a state's own dimensions, within a part.
static inline int shared_stride(const Team *team, const State *state, int dimension) {
  int stride = 1, padding = shared_place(team, state)->is_padded;
  for (int d = state->tensor->rank - 1; d > dimension; d--) {
    if (!is_own_dimension(state, d)) continue;
    stride *= (int)state->tensor->shape[d]->range.low + padding;
    padding = 0;
  }
  return stride;
}

// -1 if the element is not held. `dealt` is the index that is shared out around it, or null.
int held_number(const Team *team, const Expr *element, const Expr *dealt);

static inline Home home_of(const Team *team, const State *state) {
  return state ? team->homes[state - team->nest->states.items] : IN_MEMORY;
}

// False if the state that must be on chip does not fit there. It leaves the cost to be estimated.
bool make_team(const Nest *nest, TeamChoice choice, Team *team);

double typical_parts(const Nest *nest);
double typical_blocks(const Team *team);

// That a thread may still take, and leave room for enough others. It may be negative.
int spare_registers(const Team *team);

// For one segment.
const Expr *count_blocks(const Team *team);

// The words that a team posts its segment's map in.
int post_words(const Team *team);

#endif
