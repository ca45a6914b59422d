// One estimate of time, by which every proposal is judged. A schedule counts what its launch would
// do, and the target's rates turn that into microseconds.
#ifndef TKC_SCHEDULE_COST_H
#define TKC_SCHEDULE_COST_H

#include "compiler/stage/access.h"

// What a launch really does: work that is recomputed, masked or padded counts.
typedef struct {
  double blocks;
  int threads, resident_blocks; // in a block, and how many of those fit on a multiprocessor

  double memory_bytes; // to and from the GPU's memory, in whole sectors
  double l2_bytes;     // between L2 and the multiprocessors
  double wavefronts;   // turns of L1 or shared memory, each of which serves up to 128 bytes
  double atomics;      // sectors that L2 updates

  double operations;       // of the language, outside the tensor cores
  double instructions;     // of single threads
  double f64_instructions; // among those
  double mma_operations, mma_efficiency;

  double round_trips; // to memory, that a block makes one after another
} Work;

typedef struct {
  double microseconds, operations, bytes;
  bool tensor_cores;
  double blocks;
} Cost;

// What a launch adds to the time of a plan, however little it does.
#define LAUNCH_MICROSECONDS 2.5

// Whether an alternative is estimated to be faster than the `best` so far by more than the
// estimate's own error. What is tried first is the likelier, and the better tested.
static inline bool is_clear_gain(double time, double best) {
  return time < 0.96 * best - LAUNCH_MICROSECONDS;
}

// The slowest of the units sets the pace, on the multiprocessor with the most blocks.
Cost cost_of(const Target *target, const Work *work);

// Adds `runs` evaluations of one node, but not of its operands or its access to memory.
void count_node(Work *work, const Expr *expr, double runs);

// The same for all the nodes under the roots that are outside reductions.
void count_expressions(Arena *arena, Work *work, ExprList roots, double runs);

// Adds to `memory_bytes` each element that the accesses touch, once.
void count_footprints(const Compilation *c, Work *work, AccessList accesses);

// The least that storing so many bytes and reading them back adds to a plan's time.
double round_trip_time(const Target *target, double bytes);

#endif
