#include "compiler/schedule/layout/spread.h"

#include "compiler/ir/linear.h"
#include "compiler/stage/domain.h"

#include <math.h>
#include <stdlib.h>

static const double ISSUE_OF_A_LOAD = 0.4; // in turns of L1, beside those that move its data

// Whether the lanes along `index` stay evenly spaced, which clamping or wrapping around would
// spoil.
static bool keeps_lanes_even(const Expr *offset, const Expr *index) {
  Linear sum = linear_of(offset);
  for (int i = 0; i < sum.count; i++) {
    const Expr *atom = sum.terms[i].atom;
    if (atom->uses & index->uses &&
        (atom->op == OP_MIN || atom->op == OP_MAX || atom->op == OP_SELECT))
      return false;
  }
  return true;
}

void add_directions(Ir *ir, const Access *access, Axis axis, double length, double last_extent,
                    Directions *directions) {
  double threads = axis.threads;
  if (!axis.indices.count)
    directions->all[directions->count++] = (Direction){0, 1, axis.threads, 1};
  for (int i = axis.indices.count - 1; i >= 0 && length > 0.5; i--, axis.vector = 1) {
    const Expr *index = axis.indices.items[i];
    double extent = fmax(last_extent ? last_extent : typical_extent(ir, index), 1);
    double own = i ? fmin(threads, ceil(extent / axis.vector)) : threads;
    double steps = steps_at_one_place(ir, access, index);
    Direction direction = {stride_along(ir, access, index) * access->element_bytes,
                           fmin(fmax(length, 1), extent), (int)own, axis.vector};
    if (!keeps_lanes_even(access->offset, index)) direction.vector = -axis.vector;
    // It moves seldom but far, so it touches few sectors, and those are no run.
    if (direction.stride * steps > SECTOR_BYTES && steps > axis.vector)
      direction =
          (Direction){direction.stride * steps, ceil(direction.length / steps), -(int)own, 1};
    directions->all[directions->count++] = direction;
    length /= extent;
    threads = fmax(threads / own, 1);
  }
}

double vector_width(const Access *access, const Directions *directions) {
  double width = 1;
  for (const Direction *it = directions->all; it < directions->all + directions->count; it++)
    if (!access->in_loop && it->stride && it->stride <= VECTOR_BYTES / 2.0)
      width = fmax(width, fmin(it->vector, VECTOR_BYTES / it->stride));
  return width;
}

double wavefronts_for_a_warp(const Directions *directions, double bytes_each, double whole) {
  double bytes = bytes_each, runs = 1;
  for (int i = 0, left = WARP; i < directions->count && left > 1; i++) {
    Direction direction = directions->all[i];
    int threads = (int)fmax(fmin(abs(direction.threads), left), 1);
    left /= threads;
    if (direction.threads < 0) continue;
    double step = direction.stride * abs(direction.vector);
    if (step < LINE_BYTES || step <= bytes)
      bytes += step * (threads - 1);
    else
      runs *= threads;
  }
  double lines = fmin(fmin(runs * ceil(bytes / LINE_BYTES), WARP), ceil(whole / LINE_BYTES));
  return fmax(lines / 2, fmin(lines, WARP * bytes_each / LINE_BYTES)) + ISSUE_OF_A_LOAD;
}

double bytes_for_a_block(const Access *access, Directions *all) {
  Direction *directions = all->all;
  int count = all->count;
  double run = access->element_bytes, runs = 1;
  for (int taken = 0; taken < count; taken++) {
    Direction *next = directions + taken;
    for (Direction *other = next; other < directions + count; other++)
      if (other->stride < next->stride) next = other;
    if (next->stride <= fmax(run, SECTOR_BYTES))
      run += next->stride * (next->length - 1);
    else
      runs *= next->length;
    *next = directions[taken];
  }
  return runs * fmax(run, SECTOR_BYTES);
}

double gathered_span(const Access *access) {
  Linear sum = linear_of(access->offset);
  for (const Term *term = sum.terms; term < sum.terms + sum.count; term++) {
    Range range = term->atom->range;
    if (term->factor == 1 && term->atom->op == OP_CAST)
      return ((double)range.high - (double)range.low + 1) * access->element_bytes;
  }
  return INFINITY;
}
