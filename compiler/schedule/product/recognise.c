#include "compiler/schedule/product/recognise.h"

#include "compiler/ir/simplify.h"
#include "compiler/schedule/product/format.h"
#include "compiler/schedule/product/registers.h"
#include "compiler/schedule/product/reshape.h"
#include "compiler/schedule/product/wgmma.h"
#include "compiler/stage/domain.h"

enum { LEAST_TILE = 256, LEAST_DEPTH = 8, LEAST_ONE_ROW = 1024 };

// A layout would read each operand of a long sum again for each result. That costs more than tiles
// that are mostly empty.
enum { LONG_SUM = 256, MANY_TERMS = 1 << 16, LEAST_TILE_OF_A_LONG_SUM = 64 };

static int least_side(const Product *p) { return suits_tensor_cores(p) ? 2 : 4; }

// A vector times a matrix that lies across the sum would otherwise take two launches.
static bool suits_one_row(const Product *p) {
  double elements = typical_points(p->ir, p->stage->rows) * typical_points(p->ir, p->depth);
  bool along;
  return suits_wgmma(p) && !p->others.count && !p->batch.count &&
         typical_points(p->ir, p->stage->rows) >= LEAST_ONE_ROW &&
         elements >= LEAST_ONE_ROW * LEAST_ONE_ROW &&
         can_copy_side(p, LEFT, depth_tiling(p), &along) &&
         can_copy_side(p, RIGHT, depth_tiling(p), &along) && along;
}

bool fills_tiles(const Product *p) {
  if (!p->sides[LEFT].indices.count) return suits_one_row(p);
  double rows = typical_points(p->ir, p->sides[LEFT].indices);
  double columns = typical_points(p->ir, p->sides[RIGHT].indices);
  double terms = typical_points(p->ir, p->depth);
  bool is_long = terms >= LONG_SUM && terms * typical_points(p->ir, p->batch) >= MANY_TERMS;
  return shortest_side(p) >= least_side(p) && terms >= LEAST_DEPTH &&
         rows * columns >= (is_long ? LEAST_TILE_OF_A_LONG_SUM : LEAST_TILE);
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

// An infinity that was read as f8e5m2 would saturate if it were stored so again. So an operand that
// cannot be copied as it is goes by way of f16.
static bool widen_infinities(const Product *p, Stage *result) {
  ExprList olds = {0}, news = {0};
  bool along;
  for (int side = 0; side < SIDES && type_is_f8(p->format); side++)
    FOR_EACH (operand, p->sides[side].operands) {
      if (operand_format(p, *operand) != TYPE_F8E5M2 || (*operand)->op == OP_CAST ||
          can_copy_side(p, side, depth_tiling(p), &along))
        continue;
      PUSH(p->ir->arena, olds, *operand);
      PUSH(p->ir->arena, news, simple_cast(p->ir, TYPE_F16, *operand));
    }
  if (olds.count) *result = replace_in_product(p, olds, news);
  return olds.count > 0;
}

static bool recognise_as_given(Compilation *c, const Stage *stage, Product *p, const char **note) {
  if (!find_product(c, stage, p, note)) return false;
  Stage *moved = NEW(c->arena, Stage);
  Product better;
  if (!suits_tensor_cores(p) && move_common_factors(p, moved) &&
      find_product(c, moved, &better, note) && suits_tensor_cores(&better))
    *p = better;
  Stage *widened = NEW(c->arena, Stage);
  if (widen_infinities(p, widened) && !find_product(c, widened, p, note)) return false;
  return fills_tiles(p) && (suits_tensor_cores(p) || fits_registers(p));
}

bool recognise_product(Compilation *c, const Stage *stage, Product *p, const char **note) {
  Stage *nested = NEW(c->arena, Stage), *grouped = NEW(c->arena, Stage);
  const char *ignored = NULL;
  if (move_scales_inward(c, stage, nested) && recognise_as_given(c, nested, p, &ignored) &&
      p->block)
    return true;
  if (recognise_as_given(c, stage, p, note)) return true;
  return split_grouped_row(c, stage, grouped) && recognise_as_given(c, grouped, p, &ignored);
}
