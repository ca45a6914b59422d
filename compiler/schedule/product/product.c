// Finds the contraction in a stage, and classes each index by which operands use it.
#include "compiler/schedule/product/product.h"

#include "compiler/ir/combiner.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/product/format.h"
#include "compiler/schedule/product/notes.h"
#include "compiler/schedule/product/operand.h"
#include "compiler/schedule/product/span.h"
#include "compiler/stage/domain.h"

#include <math.h>

enum { MOST_OPERANDS = 4, MOST_LEAVES = 32 };

const Expr *nest_term(Arena *arena, const Expr *reduction, ExprList *depth) {
  const Expr *term = reduction;
  bool nests = merges_results(reduction->op);
  do {
    PUSH(arena, *depth, reduction_index(term));
    term = reduction_body(term);
  } while (nests && term->op == reduction->op && (term->needs & innermost(*depth)->uses));
  return term;
}

const Expr *nest_over(Ir *ir, Op reduction, ExprList depth, const Expr *term) {
  for (int level = MAX_LEVELS - 1; level >= 0; level--)
    FOR_EACH (index, depth)
      if ((*index)->as.number == level) term = simple(ir, reduction, *index, term);
  return term;
}

const Expr *product_nest(const Product *p, Op reduction, const Expr *term) {
  if (!has_range(p)) return nest_over(p->ir, reduction, p->depth, term);
  const Expr *hull = p->depth.items[0];
  const Expr *index = ir_index(p->ir, hull->as.number, p->range.first, p->range.end, hull->name);
  return simple(p->ir, reduction, index, substitute(p->ir, term, hull, index));
}

Product with_sides_swapped(const Product *p) {
  Product swapped = *p;
  swapped.sides[LEFT] = p->sides[RIGHT];
  swapped.sides[RIGHT] = p->sides[LEFT];
  if (p->addend) {
    Product addend = with_sides_swapped(p->addend);
    swapped.addend = COPY_ARRAY(p->ir->arena, &addend, 1);
  }
  return swapped;
}

double shortest_side(const Product *p) {
  return fmin(typical_points(p->ir, p->sides[LEFT].indices),
              typical_points(p->ir, p->sides[RIGHT].indices));
}

static ExprList rows_at(const Product *p, Levels levels) {
  ExprList rows = {0};
  FOR_EACH (row, p->stage->rows)
    if ((*row)->uses & levels) PUSH(p->ir->arena, rows, *row);
  return rows;
}

static bool is_computed(const Expr *expr, const void *context) {
  (void)context;
  return expr->op != OP_READ && !is_reduction(expr);
}

// Takes the sides from the two parts of `term` that have the most to share.
static bool class_indices(Product *p, const Expr *term) {
  ExprList nodes = walk_all(p->ir->arena, &term, 1, is_computed, NULL), leaves = {0};
  FOR_EACH (node, nodes) {
    bool is_factor = term->count == 2 && (*node == term->args[0] || *node == term->args[1]);
    if ((is_factor || !is_computed(*node, NULL)) && ((*node)->uses & levels_of(p->depth)) &&
        leaves.count < MOST_LEAVES)
      PUSH(p->ir->arena, leaves, *node);
  }
  double best = 0;
  for (int i = 0; i < leaves.count * leaves.count; i++) {
    Levels a = leaves.items[i / leaves.count]->uses, b = leaves.items[i % leaves.count]->uses;
    ExprList left = rows_at(p, a & ~b), right = rows_at(p, b & ~a);
    // A vector times a matrix comes last.
    bool has_one_row = !left.count;
    double points = has_one_row ? 0.5 : typical_points(p->ir, left) * typical_points(p->ir, right);
    if (!(left.count || has_one_row) || !right.count || points <= best) continue;
    best = points;
    p->sides[LEFT].indices = left;
    p->sides[RIGHT].indices = right;
    p->batch = rows_at(p, ~(a ^ b));
  }
  return best > 0;
}

bool uses_both_sides(const Expr *expr, const void *product) {
  return uses_side(product, expr, LEFT) && uses_side(product, expr, RIGHT);
}

static bool reads_memory(Ir *ir, const Expr *expr) { return expr->nesting || main_read(ir, expr); }

// A side's operands share an array, so they have one type.
static bool add_operand(Product *p, const Expr *operand) {
  bool is_right = uses_side(p, operand, RIGHT);
  if (!is_right && !uses_side(p, operand, LEFT) && !reads_memory(p->ir, operand)) return true;
  ExprList *operands = &p->sides[is_right].operands;
  if (list_holds(operands, operand)) return true;
  PUSH(p->ir->arena, *operands, operand);
  return operands->count <= MOST_OPERANDS && operand->type == operands->items[0]->type;
}

static bool add_operands(Product *p, const Expr *term) {
  if (!p->sides[LEFT].indices.count)
    return term->op == OP_MULTIPLY && add_operand(p, term->args[0]) &&
           add_operand(p, term->args[1]);
  ExprList nodes = walk_all(p->ir->arena, &term, 1, uses_both_sides, p);
  FOR_EACH (node, nodes)
    if (uses_both_sides(*node, p) ? !is_computed(*node, NULL) : !add_operand(p, *node))
      return false;
  return true;
}

// The tensor cores multiply one operand by several, which then stand side by side.
static bool shares_one_operand(const Product *p) {
  int left = p->sides[LEFT].operands.count, right = p->sides[RIGHT].operands.count;
  return (left == 1 || (right == 1 && p->sides[LEFT].indices.count)) &&
         left * right == p->terms.count;
}

// Siblings share an operand only with its scale, and a side's operands have one format.
static bool add_factors(Product *p, const Factors *factors) {
  for (int i = 0; i < 2; i++) {
    const Expr *operand = factors->operands[i];
    if (!add_operand(p, operand)) return false;
    int side = uses_side(p, operand, RIGHT);
    ProductSide *own = &p->sides[side];
    if (own->scales.count < own->operands.count)
      PUSH(p->ir->arena, own->scales, factors->scales[side]);
    for (int j = 0; j < own->operands.count; j++)
      if (operand_format(p, own->operands.items[j]) != operand_format(p, operand) ||
          (own->operands.items[j] == operand && own->scales.items[j] != factors->scales[side]))
        return false;
  }
  return shares_one_operand(p);
}

static bool add_reduction(Product *p, const Expr *reduction, bool is_ranged) {
  Arena *arena = p->ir->arena;
  ExprList depth = {0};
  const Expr *term = nest_term(arena, reduction, &depth);
  if (reduction->uses != stage_row_levels(p->stage)) return false;
  Product with = *p;
  if (!p->terms.count) {
    with.depth = depth;
    if (is_ranged && (reduction->op != OP_SUM || !take_range(&with, &term))) return false;
    if (!class_indices(&with, term) || (is_ranged && !divide_range(&with))) return false;
  } else if (is_ranged || p->terms.count == MOST_SIBLINGS || !are_same_lists(depth, p->depth) ||
             reduction->op != p->reductions.items[0]->op || term->type != p->terms.items[0]->type) {
    return false;
  }
  Factors factors = reduction->op == OP_SUM ? factor_term(&with, term, is_ranged)
                                            : (Factors){.format = TYPE_COUNT};
  if (p->terms.count && (factors.format != p->format || factors.block != p->block)) return false;
  with.format = factors.format;
  with.block = factors.block;
  PUSH(arena, with.reductions, reduction);
  PUSH(arena, with.terms, term);
  if (!(suits_tensor_cores(&with) ? add_factors(&with, &factors) : add_operands(&with, term)) ||
      !with.sides[LEFT].operands.count)
    return false;
  *p = with;
  return true;
}

// Stably, with the longest stride first. Strides in `sides` count as their product.
static void sort_by_stride(const Product *p, ExprList indices, int first_side, int end_side) {
  double strides[MAX_LEVELS];
  for (int i = 0; i < indices.count; i++) {
    const Expr *index = indices.items[i];
    double stride = 1;
    for (int side = first_side; side < end_side; side++) {
      double own = operand_stride_along(p->ir, p->sides[side].operands.items[0], index);
      stride *= own > 0 ? own : 0x1p60;
    }
    int at = i;
    for (; at && strides[at - 1] < stride; at--)
      strides[at] = strides[at - 1], indices.items[at] = indices.items[at - 1];
    strides[at] = stride;
    indices.items[at] = index;
  }
}

static double shortest_output_stride(const Product *p, int side) {
  double shortest = INFINITY;
  FOR_EACH (index, p->sides[side].indices) {
    double stride = store_stride_along(p->ir, &p->stage->stores.items[0], *index);
    if (stride > 0) shortest = fmin(shortest, stride);
  }
  return shortest;
}

// A thread holds neighbouring columns, so the right side is the one that the output lies along.
static void orient(Product *p) {
  bool swaps = shortest_output_stride(p, LEFT) < shortest_output_stride(p, RIGHT);
  if (suits_tensor_cores(p) && p->terms.count > 1) swaps = p->sides[LEFT].operands.count > 1;
  if (swaps && p->sides[LEFT].indices.count) *p = with_sides_swapped(p);
  for (int side = 0; side < SIDES; side++)
    sort_by_stride(p, p->sides[side].indices, side, side + 1);
  if (!p->block) sort_by_stride(p, p->depth, 0, SIDES); // blocks lie along the innermost sum
}

static bool has_plain_domain(Arena *arena, const Product *p) {
  FOR_EACH (index, p->depth)
    if (!is_rectangular(arena, *index)) return false;
  return true;
}

static ExprList outer_reductions(Arena *arena, const Stage *stage, StoreMode mode) {
  ExprList roots = {0}, reductions = {0};
  FOR_EACH (store, stage->stores)
    if (store->mode == mode) store_roots(arena, store, &roots);
  ExprList nodes = walk_all(arena, roots.items, roots.count, outside_reductions, NULL);
  FOR_EACH (node, nodes)
    if (is_reduction(*node)) PUSH(arena, reductions, *node);
  return reductions;
}

static bool find(Compilation *c, const Stage *stage, bool is_ranged, Product *p,
                 const char **note) {
  *p = (Product){c, c->ir, stage, .format = TYPE_COUNT};
  FOR_EACH (store, stage->stores) {
    if (store->mode != STORE_SET && store->mode != STORE_FAULT) return false;
    if (store->indices.count == stage->rows.count) continue;
    *note = note_on_no_product(c, stage, outer_reductions(c->arena, stage, STORE_SET));
    return false;
  }
  ExprList reductions = outer_reductions(c->arena, stage, STORE_SET);
  FOR_EACH (reduction, reductions)
    if (!add_reduction(p, *reduction, is_ranged)) PUSH(c->arena, p->others, *reduction);
  if (!p->terms.count || !has_plain_domain(c->arena, p)) {
    *note = note_on_no_product(c, stage, reductions);
    return false;
  }
  ExprList checks = outer_reductions(c->arena, stage, STORE_FAULT);
  FOR_EACH (check, checks)
    if (!list_holds(&reductions, *check)) PUSH(c->arena, p->others, *check);
  orient(p);
  return true;
}

bool find_product(Compilation *c, const Stage *stage, Product *p, const char **note) {
  return find(c, stage, false, p, note);
}

bool find_ranged_product(Compilation *c, const Stage *stage, Product *p) {
  const char *ignored = NULL;
  if (!find(c, stage, true, p, &ignored) || !p->sides[LEFT].indices.count) return false;
  if (!target_has(&c->facts->target, HAS_WGMMA)) p->format = TYPE_COUNT;
  return true;
}
