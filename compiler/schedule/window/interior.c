#include "compiler/schedule/window/interior.h"

#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/access.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

#include <math.h>

// A row whose interior is less than this keeps its borders in both versions of the code.
static const double WORTHWHILE_SHARE = 0.6;

typedef struct {
  int64_t low;
  const Expr *end;
} Interval;

// Keeps to the patches in which `slide` stays from 0 to below `extent`.
static void stay_inside(Ir *ir, Interval *inside, PatchAxis axis, Slide slide, const Expr *extent) {
  int64_t scale = (int64_t)slide.scale, step = scale * axis.points;
  int64_t first = scale * axis.phase + slide.low;
  int64_t last = scale * (axis.phase + axis.points - 1) + slide.high;
  inside->low = larger(inside->low, divide_up(-first, step));
  inside->end = simple(ir, OP_MIN, inside->end, divided_up(ir, shifted(ir, extent, -last), step));
}

static Interval find_interior(Ir *ir, const PipelineStep *step, PatchShape shape, int row) {
  ExprList rows = step->stage.rows;
  Interval inside = {0, patch_count(ir, step, shape, row)};
  const Expr *own = index_end(rows.items[row]);
  stay_inside(ir, &inside, shape.axes[row], (Slide){row, .scale = 1}, own);
  ExprMap seen = {.arena = ir->arena}; // with which extent
  FOR_EACH (read, step->reads)
    for (int d = 0; d < (*read)->count; d++) {
      const Expr *subscript = (*read)->args[d], *extent = (*read)->as.tensor->shape[d];
      if (!(subscript->needs & level_bit(row)) || map_get(&seen, subscript) == extent) continue;
      map_put(&seen, subscript, extent);
      Slide slide = slide_of(ir, subscript, rows);
      if (slide.axis != row || slide.scale <= 0) continue;
      if (slide.scale != floor(slide.scale)) { // measured in the step's own points instead
        slide = (Slide){row, 1, (int64_t)floor((double)slide.low / slide.scale),
                        .high = (int64_t)ceil((double)slide.high / slide.scale)};
        extent = own;
      }
      stay_inside(ir, &inside, shape.axes[row], slide, extent);
    }
  return inside;
}

PatchNumbers number_patches(Ir *ir, const PipelineStep *step, PatchShape shape) {
  PatchNumbers numbers = {.share = 1};
  double lanes = WARP; // that are yet to be spread along a row
  for (int i = step->stage.rows.count - 1; i >= 0; i--) {
    int row = step->order[i];
    const char *name = step->stage.rows.items[row]->name;
    name = JOIN(ir->arena, name ? name : "i", "_patch");
    const Expr *count = patch_count(ir, step, shape, row);
    numbers.interior[row] = numbers.all[row] = ir_index(ir, row, ir_integer(ir, 0), count, name);
    Interval inside = find_interior(ir, step, shape, row);
    const Expr *after = minus(ir, count, inside.end);
    double patches = fmax(typical_value(ir, count), 1), spread = fmin(lanes, patches);
    double trailing = is_constant(after) ? (double)after->range.low : (double)inside.low + 1;
    double share =
        1 - (ceil((double)inside.low / spread) + ceil(trailing / spread)) * spread / patches;
    lanes = ceil(lanes / spread);
    if (share < WORTHWHILE_SHARE) continue;
    numbers.interior[row] = ir_index(ir, row, ir_integer(ir, inside.low), inside.end, name);
    numbers.share *= share;
  }
  return numbers;
}
