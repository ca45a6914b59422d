#include "compiler/schedule/window/recognise.h"

#include "compiler/ir/linear.h"
#include "compiler/ir/range.h"
#include "compiler/schedule/window/slide.h"
#include "compiler/stage/domain.h"

#include <math.h>

enum {
  MOST_STILL_TERMS = 8,     // of a reduction whose terms no neighbour shares
  MOST_TRIANGLE_TERMS = 32, // of one whose range grows with a short row, and so of its last row
  MOST_SHARED_TERMS = 128,  // of one that is the same at all points, such as the sum of the weights
  WIDEST_STENCIL_GAP = 8,   // between reads that are written out, and still count as neighbours
  LONGEST_POOL_STRIDE = 4,  // of a window that need not overlap the next
};

// Whether neighbouring points come to some of the same places.
static bool overlaps(Slide slide, ExprList rows) {
  return slide.axis != NO_AXIS && rows.items[slide.axis]->range.high >= SHORT_AXIS &&
         fabs(slide.scale) <= LONGEST_STRIDE &&
         (double)(slide.high - slide.low) >= fmax(fabs(slide.scale), 1);
}

// As in `x[c // 64 * 64 + k]`, whose reduction the layouts work out once for the whole group.
static bool spans_a_long_group(const Expr *subscript, int64_t taps) {
  Linear sum = linear_of(subscript);
  for (const Term *term = sum.terms; term < sum.terms + sum.count; term++)
    if (term->atom->op == OP_FLOOR_DIVIDE && term->factor == taps &&
        is_integer(term->atom->args[1], taps))
      return taps > MOST_TRIANGLE_TERMS;
  return false;
}

// In `x[i + r]`, the window is whichever of the two is much the shorter.
static bool slides_with(Ir *ir, const Expr *reduction, int64_t taps, ExprList rows) {
  ExprList nodes = walk(ir->arena, reduction);
  FOR_EACH (node, nodes)
    for (int d = 0; (*node)->op == OP_READ && d < (*node)->count; d++) {
      if (!((*node)->args[d]->uses & reduction_index(reduction)->uses) ||
          spans_a_long_group((*node)->args[d], taps))
        continue;
      Slide slide = slide_of(ir, (*node)->args[d], rows);
      if (fabs(slide.scale) <= LONGEST_POOL_STRIDE) slide.scale = 1; // its vectors are shared
      if (overlaps(slide, rows) &&
          (taps <= MOST_STILL_TERMS || taps / 2 <= rows.items[slide.axis]->range.high))
        return true;
    }
  return false;
}

static bool are_neighbours(Ir *ir, const Expr *first, const Expr *second, ExprList rows) {
  Slide a = slide_of(ir, first, rows), b = slide_of(ir, second, rows);
  Slide hull = {a.axis, a.scale, smaller(a.low, b.low), larger(a.high, b.high), false};
  return a.axis == b.axis && a.scale == b.scale && overlaps(hull, rows) &&
         hull.high - hull.low <= WIDEST_STENCIL_GAP;
}

// Whether one tensor is read at places that are near each other, as in a stencil.
static bool reads_neighbours(Ir *ir, ExprList reads, ExprList rows) {
  FOR_EACH (read, reads) {
    const Expr *const *first = reads.items;
    while ((*first)->as.tensor != (*read)->as.tensor) first++;
    for (int d = 0; d < (*read)->count; d++)
      if ((*first)->args[d] != (*read)->args[d] &&
          are_neighbours(ir, (*first)->args[d], (*read)->args[d], rows))
        return true;
  }
  return false;
}

static bool is_plain_store(Arena *arena, const Stage *statement, const Store *store) {
  if (store->mode == STORE_ATOMIC || store->may_collide ||
      store->indices.count > statement->rows.count || !is_integer(store->condition, 1))
    return false;
  if (!store->target) return store > statement->stores.items;
  for (int d = 0; d < store->target->rank; d++)
    if (store->subscripts[d]->nesting) return false;
  return !is_led_by_data(arena, store->subscripts, store->target->rank);
}

static bool has_plain_stores(Arena *arena, const Stage *statement) {
  FOR_EACH (store, statement->stores)
    if (!is_plain_store(arena, statement, store)) return false;
  return statement->rows.count && statement->rows.count <= MOST_AXES && !statement->body &&
         !statement->schedule && !stage_has_rank(statement);
}

static bool is_only_a_check(Arena *arena, const Expr *reduction) {
  return reduction->op == OP_MAXIMUM && reduction->type == TYPE_U32 &&
         !is_led_by_data(arena, &reduction, 1);
}

// As in a running sum down a few long rows. Along the last row, the layouts scan it.
static bool grows_with_a_short_row(const Expr *reduction, ExprList rows) {
  const Expr *index = reduction_index(reduction);
  Levels bounding = index->needs & ~index->uses;
  for (int row = 0; row + 1 < rows.count; row++)
    if (bounding == level_bit(row) && reduction->needs == level_bit(rows.count) - 1)
      return rows.items[row]->range.high < MOST_TRIANGLE_TERMS &&
             rows.items[rows.count - 1]->range.high >= MOST_TRIANGLE_TERMS;
  return false;
}

Windowing windowing_of(const Compilation *c, const Stage *statement) {
  Ir *ir = c->ir;
  if (!has_plain_stores(c->arena, statement)) return NO_WINDOW;
  ExprList nodes = stage_nodes(c->arena, statement), reads = {0};
  bool slides = false, is_triangle = false;
  int64_t still_terms = 0;
  FOR_EACH (node, nodes) {
    const Expr *expr = *node;
    if (expr->op == OP_READ) {
      // Such a read must give NaN outside its tensor, which is another pass's business.
      if (c->faults.count && !is_integer(tensor_holds(ir, expr->as.tensor, expr->args), 1) &&
          is_led_by_data(c->arena, expr->args, expr->count))
        return NO_WINDOW;
      PUSH(c->arena, reads, expr);
    } else if (is_reduction(expr)) {
      Taps taps = taps_of(ir, reduction_index(expr));
      bool own = taps.count && slides_with(ir, expr, taps.count, statement->rows);
      // A bounds check reads nothing, and goes through the same taps as the read that it checks.
      if (taps.count && !own && is_only_a_check(c->arena, expr)) continue;
      if (!taps.count ||
          (!own && taps.count > (expr->needs ? MOST_TRIANGLE_TERMS : MOST_SHARED_TERMS)))
        return NO_WINDOW;
      if (!own && expr->needs) still_terms = larger(still_terms, taps.count);
      // The layouts compute a total that many points share, as in a softmax, only once.
      if (!own && expr->needs && taps.count > MOST_STILL_TERMS &&
          expr->needs < level_bit(statement->rows.count) - 1)
        return NO_WINDOW;
      is_triangle |= !own && grows_with_a_short_row(expr, statement->rows);
      slides |= own;
    }
  }
  if (slides || reads_neighbours(ir, reads, statement->rows))
    return still_terms > MOST_STILL_TERMS ? NO_WINDOW : HAS_WINDOW;
  return is_triangle ? HAS_WINDOW : POINTWISE;
}

bool has_phases(Arena *arena, const Stage *statement) {
  if (!statement->stores.items[0].value->nesting) return false;
  ExprList nodes = stage_nodes(arena, statement);
  Levels rows = stage_row_levels(statement);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_MODULO && (*node)->uses & rows && (*node)->uses & ~rows) return true;
  return false;
}
