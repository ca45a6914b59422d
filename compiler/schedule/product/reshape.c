#include "compiler/schedule/product/reshape.h"

#include "compiler/ir/combiner.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/divide.h"
#include "runtime/base/text.h"

enum { PART_UNIT = 64, RUN_TIME_PART = 1024, MOST_FACTORS = 8, MOST_SEPARATED = 6 };
enum { EXACT_IN_F32 = 1 << 24 };

bool split_grouped_row(Compilation *c, const Stage *stage, Stage *result) {
  const Store *store = &stage->stores.items[0];
  if (!store->value->nesting || store->indices.count != stage->rows.count) return false;
  ExprList nodes = walk(c->arena, store->value);
  FOR_EACH (node, nodes) {
    RowGroups groups = groups_made_by(c->ir, stage, *node);
    if (!groups.row) continue;
    *result = divide_row(c->ir, stage, groups);
    return true;
  }
  return false;
}

static Stage with_reductions(const Product *p, ExprList olds, ExprList news) {
  Rewrite *with = rewrite_create(p->ir);
  for (int i = 0; i < olds.count; i++) rewrite_as(with, olds.items[i], news.items[i]);
  return stage_rewrite(with, p->stage);
}

// The sum with its index made two, if `node` divides one of the depth into whole groups; else null.
static const Expr *separated_by(const Product *p, const Expr *node) {
  Ir *ir = p->ir;
  if (node->op != OP_FLOOR_DIVIDE && node->op != OP_MODULO) return NULL;
  const Expr *whole = node->args[0], *size = node->args[1], *zero = ir_integer(ir, 0);
  if (!list_holds(&p->depth, whole) || index_low(whole) != zero || !is_constant(size) ||
      size->range.low < 2 || modulo(ir, index_end(whole), size->range.low) != zero)
    return NULL;
  Reindexing to = reindexing_start(ir);
  FOR_EACH (row, p->stage->rows) reindexing_keep(&to, *row);
  FOR_EACH (index, p->depth)
    if (*index != whole) reindexing_keep(&to, *index);
  const Expr *count = divided(ir, index_end(whole), size->range.low);
  const Expr *group = ir_index(ir, to.indices.count, zero, count, whole->name);
  const Expr *member = ir_index(ir, to.indices.count + 1, zero, size, whole->name);
  PUSH(ir->arena, to.indices, group);
  PUSH(ir->arena, to.indices, member);
  to.rewrite->images[whole->as.number] = plus(ir, times(ir, group, size), member);
  return nest_over(ir, p->reductions.items[0]->op, list_tail(to.indices, p->depth.count + 1),
                   rewrite(to.rewrite, p->terms.items[0]));
}

Product with_depth_separated(const Product *p) {
  if (p->terms.count > 1 || has_range(p) || p->depth.count >= MOST_SEPARATED) return *p;
  ExprList nodes = walk(p->ir->arena, p->terms.items[0]);
  FOR_EACH (node, nodes) {
    const Expr *sum = separated_by(p, *node);
    if (!sum) continue;
    Stage stage = with_reductions(p, p->reductions, (ExprList){&sum, 1, 1});
    Product apart;
    const char *note = NULL;
    if (!find_product(p->c, COPY_ARRAY(p->ir->arena, &stage, 1), &apart, &note) ||
        apart.format != p->format || apart.depth.count <= p->depth.count)
      break;
    return with_depth_separated(&apart);
  }
  return *p;
}

// Term `i`, bracketed so that it holds its operands, which may have been gathered from its factors.
static const Expr *term_of_operands(const Product *p, int i) {
  const Expr *term = p->terms.items[i], *operands[SIDES], *scales[SIDES];
  if (!suits_tensor_cores(p)) return term;
  ExprList nodes = walk(p->ir->arena, term);
  for (int side = 0; side < SIDES; side++) {
    int own = p->sides[side].operands.count > 1 ? i : 0;
    operands[side] = p->sides[side].operands.items[own];
    scales[side] = p->sides[side].scales.items[own];
  }
  if (list_holds(&nodes, operands[LEFT]) && list_holds(&nodes, operands[RIGHT])) return term;
  term = times(p->ir, operands[LEFT], operands[RIGHT]);
  for (int side = 0; side < SIDES; side++)
    if (!is_real(scales[side], 1)) term = times(p->ir, term, scales[side]);
  return term;
}

Stage replace_in_product(const Product *p, ExprList olds, ExprList news) {
  Rewrite *with = rewrite_create(p->ir);
  for (int i = 0; i < olds.count; i++) rewrite_as(with, olds.items[i], news.items[i]);
  ExprList reductions = {0};
  for (int i = 0; i < p->terms.count; i++) {
    const Expr *old = p->reductions.items[i];
    const Expr *nest = product_nest(p, old->op, rewrite(with, term_of_operands(p, i)));
    PUSH(p->ir->arena, reductions, ir_name(nest, old->name));
  }
  return with_reductions(p, p->reductions, reductions);
}

// Gives what is left of `expr`. Each of `moved` is a product or a quotient that lost its constant
// operand.
static const Expr *without_factors(Ir *ir, const Expr *expr, Levels depth, ExprList *moved,
                                   int *budget) {
  if (--*budget < 0 || (expr->op != OP_MULTIPLY && expr->op != OP_DIVIDE)) return expr;
  for (int i = expr->op == OP_DIVIDE; i < 2; i++) {
    if (expr->args[i]->needs & depth) continue;
    PUSH(ir->arena, *moved, expr);
    return without_factors(ir, expr->args[!i], depth, moved, budget);
  }
  if (expr->op == OP_DIVIDE) return expr;
  const Expr *first = without_factors(ir, expr->args[0], depth, moved, budget);
  return times(ir, first, without_factors(ir, expr->args[1], depth, moved, budget));
}

// `factor`, or 1 if the sum has no terms for it to reach.
static const Expr *where_summed(Ir *ir, ExprList depth, const Expr *factor) {
  const Expr *has_terms = ir_bool(ir, true);
  FOR_EACH (index, depth)
    has_terms = both(ir, has_terms, below(ir, index_low(*index), index_end(*index)));
  return simple(ir, OP_SELECT, has_terms, factor, simple_cast(ir, factor->type, ir_integer(ir, 1)));
}

bool move_common_factors(const Product *p, Stage *result) {
  Ir *ir = p->ir;
  Levels depth = levels_of(p->depth);
  if (p->reductions.items[0]->op != OP_SUM || p->terms.items[0]->type != TYPE_F32) return false;
  ExprList sums = {0};
  bool changed = false;
  FOR_EACH (term, p->terms) {
    ExprList moved = {0};
    int budget = 2 * MOST_FACTORS;
    const Expr *sum =
        nest_over(ir, OP_SUM, p->depth, without_factors(ir, *term, depth, &moved, &budget));
    FOR_EACH (step, moved) {
      const Expr *args[] = {
          sum, where_summed(ir, p->depth, (*step)->args[!((*step)->args[1]->needs & depth)])};
      sum = ir_node(ir, (*step)->op, TYPE_F32, (*step)->as, 2, args);
    }
    changed |= moved.count > 0;
    PUSH(ir->arena, sums, sum);
  }
  if (changed) *result = with_reductions(p, p->reductions, sums);
  return changed;
}

// The sum among the factors of `expr`, perhaps under a cast to f32, if all else is plain.
static const Expr *scaled_sum(const Expr *expr) {
  for (int depth = 0; depth < MOST_FACTORS && expr->op == OP_MULTIPLY; depth++) {
    if (expr->args[0]->nesting && expr->args[1]->nesting) return NULL;
    expr = expr->args[!expr->args[0]->nesting];
  }
  const Expr *sum = expr->op == OP_CAST && expr->as.target == TYPE_F32 ? expr->args[0] : expr;
  if (sum->op != OP_SUM || sum->nesting > 1 || (sum != expr && !type_is_integer(sum->type)))
    return NULL;
  Range terms = reduction_body(sum)->range, count = index_end(reduction_index(sum))->range;
  bool may_wrap = !range_within(terms, INT16_MIN, UINT16_MAX) || count.high > INT16_MAX ||
                  !is_integer(index_low(reduction_index(sum)), 0);
  return sum != expr && may_wrap ? NULL : expr;
}

bool move_scales_inward(Compilation *c, const Stage *stage, Stage *result) {
  Ir *ir = c->ir;
  if (stage->stores.items[0].value->nesting < 2) return false;
  ExprList roots = stage_roots(c->arena, stage);
  ExprList nodes = walk_all(c->arena, roots.items, roots.count, outside_reductions, NULL);
  Rewrite *with = rewrite_create(ir);
  FOR_EACH (node, nodes) {
    if ((*node)->op != OP_SUM || (*node)->nesting != 2 || (*node)->type != TYPE_F32) continue;
    const Expr *block = reduction_index(*node), *term = reduction_body(*node);
    const Expr *factor = scaled_sum(term);
    if (!factor || factor == term || !(factor->uses & block->uses)) continue;
    const Expr *sum = factor->op == OP_CAST ? factor->args[0] : factor;
    Rewrite *opening = rewrite_create(ir);
    rewrite_as(opening, factor, simple_cast(ir, TYPE_F32, reduction_body(sum)));
    const Expr *inner = simple(ir, OP_SUM, reduction_index(sum), rewrite(opening, term));
    rewrite_as(with, *node, ir_name(simple(ir, OP_SUM, block, inner), (*node)->name));
  }
  if (with->has_settled) *result = stage_rewrite(with, stage);
  return with->has_settled;
}

static bool is_byte(const Expr *value) {
  return range_fits(value->range, TYPE_I8) || range_fits(value->range, TYPE_U8);
}

// The byte that `factor` is, but for a zero point which no term changes; or null.
static const Expr *byte_in(const Expr *factor, Levels depth) {
  if (is_byte(factor)) return factor;
  if (factor->op != OP_ADD && factor->op != OP_SUBTRACT) return NULL;
  for (int i = 0; i <= (factor->op == OP_ADD); i++)
    if (is_byte(factor->args[i]) && !(factor->args[!i]->needs & depth)) return factor->args[i];
  return NULL;
}

// `factor` before it was made an i64, unless it may have wrapped by then.
static const Expr *before_widening(const Expr *factor) {
  bool is_widened = factor->op == OP_CAST && factor->type == TYPE_I64 &&
                    factor->args[0]->type == TYPE_I32 &&
                    range_within(factor->range, INT32_MIN + 1, INT32_MAX - 1);
  return is_widened ? factor->args[0] : factor;
}

// An integer sum as one of products of bytes in i32, and what their zero points add; or null.
static const Expr *sum_of_bytes(Ir *ir, const Expr *sum) {
  ExprList depth = {0};
  const Expr *term = sum, *bytes[2];
  for (; term->op == OP_SUM; term = reduction_body(term))
    PUSH(ir->arena, depth, reduction_index(term));
  if (term->op != OP_MULTIPLY || term->nesting) return NULL;
  for (int i = 0; i < 2; i++)
    if (!(bytes[i] = byte_in(before_widening(term->args[i]), levels_of(depth)))) return NULL;
  if (bytes[0]->uses == bytes[1]->uses) return NULL;
  const Expr *product =
      times(ir, simple_cast(ir, TYPE_I32, bytes[0]), simple_cast(ir, TYPE_I32, bytes[1]));
  int64_t largest = INT32_MAX;
  FOR_EACH (index, depth) largest /= larger(index_extent(ir, *index)->range.high, 1);
  if (sum->type != TYPE_I32 && !range_within(product->range, -largest, largest)) return NULL;
  const Expr *total =
      simple_cast(ir, sum->type, ir_name(nest_over(ir, OP_SUM, depth, product), sum->name));
  // (a + p)(b + q) = ab + p(b + q) + qa, also where integers wrap.
  for (int i = 0; i < 2; i++) {
    const Expr *factor = before_widening(term->args[i]);
    if (factor == bytes[i]) continue;
    const Expr *point = where_summed(ir, depth, factor->args[factor->args[0] == bytes[i]]);
    const Expr *others =
        nest_over(ir, OP_SUM, depth, simple_cast(ir, sum->type, i ? bytes[0] : term->args[1]));
    total = simple(ir, factor->op, total, times(ir, simple_cast(ir, sum->type, point), others));
  }
  return total;
}

bool sum_as_bytes(Compilation *c, const Stage *stage, Stage *result) {
  if (!stage->stores.items[0].value->nesting || !target_has(&c->facts->target, HAS_MMA))
    return false;
  ExprList nodes = walk_all(c->arena, &stage->stores.items[0].value, 1, outside_reductions, NULL);
  Rewrite *with = NULL;
  FOR_EACH (it, nodes) {
    const Expr *node = *it;
    if (node->op != OP_SUM || (node->type != TYPE_I32 && node->type != TYPE_I64)) continue;
    const Expr *sum = sum_of_bytes(c->ir, node);
    if (!sum || sum == node) continue;
    if (!with) with = rewrite_create(c->ir);
    rewrite_as(with, node, sum);
  }
  if (with) *result = stage_rewrite(with, stage);
  return with;
}

bool sum_integers_as_floats(const Product *p, Stage *result) {
  Ir *ir = p->ir;
  if (!suits_tensor_cores(p) || !type_is_integer(p->format)) return false;
  int64_t count = point_count(ir, p->depth.items, p->depth.count)->range.high;
  ExprList sums = {0};
  for (int i = 0; i < p->terms.count; i++) {
    const Expr *old = p->terms.items[i], *term = NULL;
    int64_t largest = EXACT_IN_F32 / larger(count, 1);
    if (old->type == TYPE_I32 && !range_within(old->range, -largest, largest)) return false;
    for (int side = 0; side < SIDES; side++) {
      int own = p->sides[side].operands.count > 1 ? i : 0;
      const Expr *operand = simple_cast(ir, TYPE_BF16, p->sides[side].operands.items[own]);
      const Expr *scale = p->sides[side].scales.items[own];
      term = side ? times(ir, term, operand) : operand;
      if (!is_real(scale, 1)) term = times(ir, term, scale);
    }
    PUSH(ir->arena, sums, simple_cast(ir, old->type, nest_over(ir, OP_SUM, p->depth, term)));
  }
  *result = with_reductions(p, p->reductions, sums);
  return true;
}

static int64_t part_length(int64_t extent, int parts, int64_t unit, double slack) {
  int64_t least = divide_up(divide_up(extent, parts), unit) * unit;
  for (int count = parts; slack * count > parts && count > 1; count--)
    if (extent % (count * unit) == 0) return extent / count;
  return least;
}

static const Expr *masked_term(Ir *ir, Op reduction, const Expr *term, const Expr *inside) {
  const Expr *nothing = identity_of(ir, reduction, term->type);
  if (reduction != OP_SUM || term->op != OP_MULTIPLY)
    return simple(ir, OP_SELECT, inside, term, nothing);
  return times(ir, simple(ir, OP_SELECT, inside, term->args[0], nothing),
               simple(ir, OP_SELECT, inside, term->args[1], nothing));
}

static const Expr *split_reduction(const Product *p, int sibling, const Expr *split, int64_t length,
                                   TensorList *made) {
  Ir *ir = p->ir;
  Op op = p->reductions.items[sibling]->op;
  const Expr *zero = ir_integer(ir, 0), *parts = divided_up(ir, index_extent(ir, split), length);
  Reindexing to = reindexing_start(ir);
  PUSH(ir->arena, to.indices, ir_index(ir, 0, zero, parts, "part"));
  FOR_EACH (row, p->stage->rows) reindexing_keep(&to, *row);
  ExprList rows = {to.indices.items, to.indices.count, to.indices.count};
  FOR_EACH (index, p->depth)
    if (*index != split) reindexing_keep(&to, *index);
  const Expr *within = ir_index(ir, to.indices.count, zero, ir_integer(ir, length), split->name);
  PUSH(ir->arena, to.indices, within);
  const Expr *whole =
      plus(ir, plus(ir, scaled(ir, rows.items[0], length), within), index_low(split));
  to.rewrite->images[split->as.number] = whole;
  const Expr *term = masked_term(ir, op, rewrite(to.rewrite, p->terms.items[sibling]),
                                 below(ir, whole, index_end(split)));
  ExprList depth = list_slice(to.indices, rows.count, rows.count + p->depth.count);
  const char *name = arena_printf(ir->arena, "partial_%s", op_info[op].spelling);
  Tensor *partial = scratch_for(p->c, name, rows, nest_over(ir, op, depth, term));
  partial->buffer->purpose = "the results alone are too few to fill the GPU, so the sum is split";
  PUSH(ir->arena, *made, partial);

  const Expr *subscripts[MAX_RANK] = {ir_index(ir, p->stage->rows.count, zero, parts, "part")};
  for (int i = 0; i < p->stage->rows.count; i++) subscripts[1 + i] = p->stage->rows.items[i];
  return simple(ir, op, subscripts[0], ir_read(ir, partial, subscripts));
}

static DepthSplit split_along(const Product *p, const Expr *index, int parts, double slack) {
  const Expr *extent = index_extent(p->ir, index);
  if (!is_constant(extent)) return (DepthSplit){index, RUN_TIME_PART};
  int64_t unit = suits_tensor_cores(p) ? larger(step_terms(p), p->block) : 0;
  unit = index == innermost(p->depth) ? larger(unit, PART_UNIT) : 1;
  return (DepthSplit){index, part_length(extent->range.low, parts, unit, slack)};
}

static double share_of_a_part(Ir *ir, DepthSplit split) {
  return (double)split.length / typical_extent(ir, split.index);
}

DepthSplit choose_split(const Product *p, int parts, double slack) {
  Ir *ir = p->ir;
  const Expr *longest = p->depth.items[0];
  FOR_EACH (index, p->depth)
    if (typical_extent(ir, *index) > typical_extent(ir, longest)) longest = *index;
  DepthSplit best = split_along(p, longest, parts, slack);
  FOR_EACH (index, p->depth) {
    if (!is_constant(index_extent(ir, *index)) || !is_constant(index_extent(ir, longest))) continue;
    DepthSplit other = split_along(p, *index, parts, slack);
    if (share_of_a_part(ir, other) < share_of_a_part(ir, best)) best = other;
  }
  return best;
}

bool split_depth(const Product *p, DepthSplit split, Stage *result, TensorList *made) {
  Ir *ir = p->ir;
  const Expr *extent = index_extent(ir, split.index);
  if (!merges_results(p->reductions.items[0]->op) || p->stage->rows.count == MAX_RANK) return false;
  if (split.length >= extent->range.high) return false;
  // A mask on the last part would hide the operands among the other factors.
  bool has_two_factors = !p->block && p->terms.items[0]->op != OP_CAST;
  if (!has_two_factors && !is_integer(modulo(ir, extent, split.length), 0)) return false;
  ExprList wholes = {0};
  for (int i = 0; i < p->terms.count; i++)
    PUSH(ir->arena, wholes, split_reduction(p, i, split.index, split.length, made));
  *result = with_reductions(p, p->reductions, wholes);
  return true;
}

static bool cut_each(const Product *p, ExprList cut, ExprList *reads, TensorList *made) {
  const Expr *scope[MAX_LEVELS] = {0};
  FOR_EACH (row, p->stage->rows) scope[(*row)->as.number] = *row;
  FOR_EACH (index, p->depth) scope[(*index)->as.number] = *index;
  FOR_EACH (reduction, cut) {
    const Expr *read = cut_out(p->c, *reduction, scope, made);
    if (!read) return false;
    PUSH(p->ir->arena, *reads, read);
  }
  return cut.count > 0;
}

bool cut_product(const Product *p, Stage *result, TensorList *made) {
  ExprList reads = {0};
  if (!cut_each(p, p->reductions, &reads, made)) return false;
  *result = with_reductions(p, p->reductions, reads);
  return true;
}

bool cut_other_reductions(const Product *p, Stage *result, TensorList *made) {
  Arena *arena = p->ir->arena;
  ExprList inner = {0}, reads = {0};
  ExprList nodes = walk_all(arena, p->terms.items, p->terms.count, outside_reductions, NULL);
  FOR_EACH (node, nodes)
    if (is_reduction(*node)) PUSH(arena, inner, *node);
  if (!cut_each(p, inner.count ? inner : p->others, &reads, made)) return false;
  *result =
      inner.count ? replace_in_product(p, inner, reads) : with_reductions(p, p->others, reads);
  return true;
}
