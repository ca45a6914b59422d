// How a stage's indices are dealt out to blocks, threads and the loops of one thread. The map, row,
// column and scan schedules only fill this in; one lowering serves them all.
#ifndef TKC_CODEGEN_LAYOUT_H
#define TKC_CODEGEN_LAYOUT_H

#include "compiler/stage/stage.h"

enum { MAX_AXES = 3 };

// Along an axis, element ((tile * serial + slot) * threads + thread) * vector + lane is one
// thread's work at one step of two unrolled loops, over `slot` and `lane`.
typedef struct {
  ExprList indices; // of the rows, joined in this order; the column has none
  int serial, threads, vector;
} Axis;

// Scatters whose targets each block keeps in shared memory, for its own tile of a map. The map has
// two axes and each scatter two rows, of which the first is a batch that they all share.
typedef struct {
  LIST(Store) starts; // each gives a target its first value, a constant
  StageList scatters;
} Absorbed;

enum { MOST_UPDATES_AT_ONCE = 8 }; // of those, that one thread loads

typedef struct {
  const char *schedule;
  Axis rows[MAX_AXES]; // in blocks and in threads, the last varies fastest
  int axis_count;

  Axis column;
  bool column_slowest; // among a block's threads; otherwise it is the fastest
  bool staged;         // what all rows read along the column goes through shared memory
  bool resident;       // a row's tiles cover it at once, so it is read once and held in registers
  const Expr *peeled;  // a read whose rows' heads are peeled so that its vectors are aligned
  bool loads_eagerly;  // that read asks L2 for whole lines, which its warps straddle
  bool loads_by_slot;  // what only the stores need is read a slot at a time, to spare registers
  int cluster;         // a resident row is spread over a cluster of this many blocks, or 0

  // The first axis has the ragged rows, and any second their features. A warp deals its lanes out
  // to its rows at run time, so only the product of the first axis's threads and the column's
  // holds.
  bool is_dealt;
  bool slots_adjoin; // a thread's slots along the column lie side by side, rather than threads
  int team; // with no features, so many of the column's threads share each term's own reductions

  bool scans_ragged_rows; // see stage/scan.h

  // For a scan with a block for each tile of a row: zeroed scratch that passes sums between them.
  const Tensor *tile_sums;
  int totals_ahead; // if not 0, a block first totals the tile this far ahead, so that none waits

  int blocks;          // if not 0, this many blocks take the rows' tiles in turn
  int tallies;         // if not 0, atomic stores go to this many private copies in shared memory
  int tally_slices;    // so many neighbouring blocks take the same tiles, and share out the target
  bool hashes_tallies; // the one copy holds only the elements that a block meets first
  bool combines_updates;    // a warp's atomic stores to one element are made as one
  const Absorbed *absorbed; // or null

  // A read that lies along the other of two axes, and so goes through a tile in shared memory.
  const Expr *exchanged;
  int exchanged_vector; // the elements in each of its loads

  // If not 0, each run along the last axis starts early, at an element of the first store's target
  // that is a multiple of this. Warps then write whole sectors, whatever the pitch.
  int store_alignment;
  bool backward;      // the first block takes the last tile
  bool turned_blocks; // neighbouring blocks lie along the last axis but one

  int lookahead;        // if not 0, a block prefetches the resident rows of the one this far ahead
  int longest_unrolled; // if not 0, see Emitter
  int resident_blocks;  // see Function
} Layout;

static inline int axis_tile(Axis axis) { return axis.serial * axis.threads * axis.vector; }

static inline int row_threads(const Layout *layout) {
  int threads = 1;
  for (int i = 0; i < layout->axis_count; i++) threads *= layout->rows[i].threads;
  return threads;
}

static inline int block_threads(const Layout *layout) {
  return row_threads(layout) * layout->column.threads;
}

#endif
