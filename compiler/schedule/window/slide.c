#include "compiler/schedule/window/slide.h"

#include "compiler/ir/prove.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"

enum {
  FARTHEST_OFFSET = 1 << 20,
  DEEPEST_SUBSCRIPT = 8,
  MOST_CUT_TAPS = 128, // of a range that differs from point to point
  MOST_TAPS = 4096,    // of a fixed one
};

static Levels row_levels(ExprList rows) { return level_bit(rows.count) - 1; }

static Slide still(Range range) {
  if (!range_within(range, -FARTHEST_OFFSET, FARTHEST_OFFSET)) return (Slide){.axis = NO_AXIS};
  return (Slide){NO_AXIS, 0, range.low, range.high, true};
}

static Slide slide_within(Ir *ir, const Expr *subscript, ExprList rows, int depth);

// A clamp that the row itself is within moves a subscript toward that row.
static Slide clamped_slide(Ir *ir, const Expr *clamp, ExprList rows, int depth) {
  bool second_slides = !(clamp->args[0]->needs & row_levels(rows));
  const Expr *limit = clamp->args[!second_slides];
  Slide slide = slide_within(ir, clamp->args[second_slides], rows, depth);
  if (slide.axis == NO_AXIS) return still(clamp->range);
  const Expr *centre = scaled(ir, rows.items[slide.axis], (int64_t)slide.scale);
  slide.is_bound &= !limit->needs && (clamp->op == OP_MIN ? prove_ordered(ir, centre, 0, limit)
                                                          : prove_ordered(ir, limit, 0, centre));
  slide.low = smaller(slide.low, 0);
  slide.high = larger(slide.high, 0);
  return slide;
}

static Slide divided_slide(Slide slide, const Expr *division) {
  int64_t divisor = is_constant(division->args[1]) ? division->args[1]->range.low : 0;
  if (divisor <= 0) return slide;
  if (division->op == OP_FLOOR_DIVIDE)
    return (Slide){slide.axis, slide.scale / (double)divisor, divide_down(slide.low, divisor),
                   divide_up(slide.high, divisor), false};
  int64_t turns = divide_down(slide.low + slide.high + divisor, 2 * divisor);
  return (Slide){slide.axis, slide.scale, slide.low - turns * divisor, slide.high - turns * divisor,
                 false};
}

static Slide atom_slide(Ir *ir, const Expr *atom, ExprList rows, int depth) {
  if (list_holds(&rows, atom)) return (Slide){atom->as.number, 1, 0, 0, true};
  if (!(atom->needs & row_levels(rows)) || depth > DEEPEST_SUBSCRIPT) return still(atom->range);
  if (atom->op == OP_MIN || atom->op == OP_MAX) return clamped_slide(ir, atom, rows, depth);
  Slide slide = {.axis = NO_AXIS};
  if (atom->op == OP_INDEX) {
    Taps taps = taps_of(ir, atom);
    slide = slide_within(ir, taps.first, rows, depth);
    slide.high += taps.count - 1;
  } else if (atom->op == OP_FLOOR_DIVIDE || atom->op == OP_MODULO) {
    slide = divided_slide(slide_within(ir, atom->args[0], rows, depth), atom);
  } else if (atom->op == OP_ABS || atom->op == OP_SELECT) {
    slide = slide_within(ir, atom->args[atom->count - 1], rows, depth);
  }
  slide.is_bound = false;
  return slide.axis == NO_AXIS ? still(atom->range) : slide;
}

static Slide slide_within(Ir *ir, const Expr *subscript, ExprList rows, int depth) {
  Linear sum = linear_of(subscript);
  Slide slides[MAX_TERMS], total = still((Range){sum.constant, sum.constant});
  int leader = -1; // of two rows, the shorter counts as a tap
  for (int i = 0; i < sum.count; i++) {
    slides[i] = atom_slide(ir, sum.terms[i].atom, rows, depth + 1);
    if (slides[i].axis != NO_AXIS &&
        (leader < 0 || sum.terms[i].atom->range.high > sum.terms[leader].atom->range.high))
      leader = i;
  }
  for (int i = 0; i < sum.count; i++) {
    int64_t factor = sum.terms[i].factor;
    Slide term =
        i == leader || slides[i].axis == NO_AXIS ? slides[i] : still(sum.terms[i].atom->range);
    if (factor < -FARTHEST_OFFSET || factor > FARTHEST_OFFSET) return (Slide){.axis = NO_AXIS};
    total.low += factor * (factor > 0 ? term.low : term.high);
    total.high += factor * (factor > 0 ? term.high : term.low);
    total.is_bound &= term.is_bound &&
                      (i == leader ? factor > 0 : !(sum.terms[i].atom->needs & row_levels(rows)));
    if (i == leader) total.axis = term.axis, total.scale = term.scale * (double)factor;
  }
  return still((Range){total.low, total.high}).is_bound ? total : (Slide){.axis = NO_AXIS};
}

Slide slide_of(Ir *ir, const Expr *subscript, ExprList rows) {
  return slide_within(ir, subscript, rows, 0);
}

static bool has_tame_operands(const Expr *expr) {
  return range_within(expr->args[0]->range, INT64_MIN / 2, INT64_MAX / 2) &&
         range_within(expr->args[1]->range, INT64_MIN / 2, INT64_MAX / 2);
}

// The operands of a nest of `op`, each with the constant that is added to the nest.
static void add_limits(Ir *ir, ExprList *limits, const Expr *bound, Op op, int64_t added) {
  Linear sum = linear_of(bound);
  if (sum.count != 1 || sum.terms[0].factor != 1 || sum.terms[0].atom->op != op ||
      limits->count > DEEPEST_SUBSCRIPT || !has_tame_operands(sum.terms[0].atom) ||
      sum.constant < -FARTHEST_OFFSET || sum.constant > FARTHEST_OFFSET) {
    PUSH(ir->arena, *limits, shifted(ir, bound, added));
    return;
  }
  for (int i = 0; i < 2; i++)
    add_limits(ir, limits, sum.terms[0].atom->args[i], op, added + sum.constant);
}

// The least number that `end` is proved never to exceed `low` by, or 0.
static int64_t longest_gap(Ir *ir, const Expr *low, const Expr *end, int64_t most) {
  if (!prove_ordered(ir, end, -most, low)) return 0;
  const Expr *gap = minus(ir, end, low);
  if (is_constant(gap)) return larger(gap->range.low, 1);
  for (int64_t least = 1; least < most;) {
    int64_t middle = (least + most) / 2;
    if (prove_ordered(ir, end, -middle, low))
      most = middle;
    else
      least = middle + 1;
  }
  return most;
}

Taps taps_of(Ir *ir, const Expr *index) {
  Taps taps = {.first = index_low(index)};
  add_limits(ir, &taps.lows, index_low(index), OP_MAX, 0);
  add_limits(ir, &taps.ends, index_end(index), OP_MIN, 0);
  FOR_EACH (low, taps.lows)
    FOR_EACH (end, taps.ends) {
      bool is_fixed = is_constant(minus(ir, *end, *low));
      int64_t count = longest_gap(ir, *low, *end, is_fixed ? MOST_TAPS : MOST_CUT_TAPS);
      if (count && (!taps.count || count < taps.count)) taps.first = *low, taps.count = count;
    }
  return taps;
}

const Expr *is_among_taps(Ir *ir, const Taps *taps, const Expr *at) {
  const Expr *inside = ir_bool(ir, true);
  FOR_EACH (low, taps->lows) inside = both(ir, inside, simple(ir, OP_LESS_EQUAL, *low, at));
  FOR_EACH (end, taps->ends) inside = both(ir, inside, below(ir, at, *end));
  return inside;
}
