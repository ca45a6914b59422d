// How one access spreads over memory, across a thread's lanes, a warp and a block.
#ifndef TKC_SCHEDULE_LAYOUT_SPREAD_H
#define TKC_SCHEDULE_LAYOUT_SPREAD_H

#include "compiler/codegen/layout.h"
#include "compiler/stage/access.h"

// One of the directions in which a block, a warp or a thread extends.
typedef struct {
  double stride; // in bytes
  double length; // in one block
  int threads;   // negative if they share one element
  int vector;    // negative if its lanes must be loaded singly
} Direction;

enum { MOST_DIRECTIONS = 2 * MAX_LEVELS };

typedef struct {
  Direction all[MOST_DIRECTIONS]; // in the order of a block's threads, the fastest first
  int count;
} Directions;

// A block takes `length` points of the axis, which its indices share out from the last.
void add_directions(Ir *ir, const Access *access, Axis axis, double length, double last_extent,
                    Directions *directions);

// How many elements one instruction moves.
double vector_width(const Access *access, const Directions *directions);

// The turns of L1 that one instruction of a warp takes. It looks up two scattered lines in each.
double wavefronts_for_a_warp(const Directions *directions, double bytes_each, double whole);

// In whole sectors. Its L1 cache serves whatever a block reads again.
double bytes_for_a_block(const Access *access, Directions *all);

// The bytes that a subscript from data can reach, if the rest of the offset moves in larger steps.
double gathered_span(const Access *access);

#endif
