#include "compiler/schedule/product/recognise.h"

#include "compiler/schedule/product/registers.h"
#include "compiler/schedule/product/reshape.h"
#include "compiler/schedule/product/wgmma.h"
#include "compiler/stage/domain.h"

enum { LEAST_TILE = 256, LEAST_DEPTH = 8, LEAST_ONE_ROW = 1024 };

static int least_side(const Product *p) { return suits_tensor_cores(p) ? 2 : 4; }

// A vector times a matrix that lies across the sum would otherwise take two launches.
static bool suits_one_row(const Product *p) {
  double elements = typical_points(p->ir, p->stage->rows) * typical_points(p->ir, p->depth);
  bool along;
  return suits_wgmma(p) && !p->others.count &&
         typical_points(p->ir, p->stage->rows) >= LEAST_ONE_ROW &&
         elements >= LEAST_ONE_ROW * LEAST_ONE_ROW &&
         can_copy_side(p, LEFT, depth_tiling(p), &along) &&
         can_copy_side(p, RIGHT, depth_tiling(p), &along) && along;
}

bool fills_tiles(const Product *p) {
  if (!p->sides[LEFT].indices.count) return suits_one_row(p);
  double rows = typical_points(p->ir, p->sides[LEFT].indices);
  double columns = typical_points(p->ir, p->sides[RIGHT].indices);
  return shortest_side(p) >= least_side(p) && rows * columns >= LEAST_TILE &&
         typical_points(p->ir, p->depth) >= LEAST_DEPTH;
}

bool reduces_a_reduction(const Product *p) {
  FOR_EACH (other, p->others) {
    ExprList depth = {0};
    if (nest_term(p->ir->arena, *other, &depth)->nesting &&
        (*other)->uses != stage_row_levels(p->stage))
      return true;
  }
  return false;
}

static bool recognise_as_given(Compilation *c, const Stage *stage, Product *p, const char **note) {
  if (!find_product(c, stage, p, note)) return false;
  Stage *moved = NEW(c->arena, Stage);
  Product better;
  if (!suits_tensor_cores(p) && move_common_factors(p, moved) &&
      find_product(c, moved, &better, note) && suits_tensor_cores(&better))
    *p = better;
  return fills_tiles(p) && (suits_tensor_cores(p) || fits_registers(p));
}

bool recognise_product(Compilation *c, const Stage *stage, Product *p, const char **note) {
  if (recognise_as_given(c, stage, p, note)) return true;
  Stage *grouped = NEW(c->arena, Stage);
  const char *ignored = NULL;
  return split_grouped_row(c, stage, grouped) && recognise_as_given(c, grouped, p, &ignored);
}
