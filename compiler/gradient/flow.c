#include "compiler/gradient/flow.h"

#include "compiler/gradient/algebra.h"
#include "compiler/gradient/idiom.h"
#include "compiler/ir/prove.h"

Flow restricted(Ir *ir, Flow flow, const Expr *condition) {
  flow.guard = conjoin(ir, flow.guard, condition);
  return flow;
}

Flow rewritten_flow(Rewrite *with, Flow flow) {
  return (Flow){rewrite(with, flow.guard), rewrite(with, flow.value), flow.is_ranged};
}

static const Expr *conjunction_without(Ir *ir, ExprList conjuncts, ExprList left_out) {
  const Expr *result = ir_bool(ir, true);
  FOR_EACH (conjunct, conjuncts)
    if (!list_holds(&left_out, *conjunct)) result = both(ir, result, *conjunct);
  return result;
}

Flow merged_flow(Ir *ir, Flow a, Flow b, bool is_exact) {
  if (!a.value || !b.value) return a.value ? a : b;
  ExprList of_a = conjuncts_of(ir->arena, a.guard), of_b = conjuncts_of(ir->arena, b.guard);
  ExprList shared = {0};
  // A condition that reads may rely on those before it, so it cannot move ahead of them.
  for (int i = 0; i < of_a.count; i++) {
    bool leads = shared.count == i && i < of_b.count && of_b.items[i] == of_a.items[i];
    if (leads || (list_holds(&of_b, of_a.items[i]) && !has_read(ir->arena, of_a.items[i])))
      PUSH(ir->arena, shared, of_a.items[i]);
  }
  const Expr *only_a = conjunction_without(ir, of_a, shared);
  const Expr *only_b = conjunction_without(ir, of_b, shared);
  Flow sum = {conjunction_without(ir, shared, (ExprList){0}), NULL, a.is_ranged || b.is_ranged};
  if (balanced(ir, only_b) == balanced(ir, opposite(ir, only_a)))
    return with_value(sum, simple(ir, OP_SELECT, only_a, a.value, b.value));
  sum.value = real_sum(ir, guarded(ir, only_a, a.value), guarded(ir, only_b, b.value));
  return is_exact ? restricted(ir, sum, simple(ir, OP_OR, only_a, only_b)) : sum;
}

const Expr *pinned_value(Arena *arena, const Expr *guard, const Expr *index, ExprList scope) {
  FOR_EACH (other, scope)
    if (*other != index && (*other)->needs & index->uses) return NULL;
  ExprList conjuncts = conjuncts_of(arena, guard);
  bool is_first = true;
  FOR_EACH (conjunct, conjuncts) {
    const Expr *const *sides = (*conjunct)->args;
    // A value that reads may rely on an earlier condition, which would now need the value first.
    for (int i = 0; i < 2 && (*conjunct)->op == OP_EQUAL; i++)
      if (sides[i] == index && !(sides[!i]->needs & index->uses) &&
          (is_first || !has_read(arena, sides[!i])))
        return sides[!i];
    is_first &= !((*conjunct)->needs & index->uses);
  }
  return NULL;
}

Flow pinned_flow(Rewrite *with, Flow flow, const Expr *index, const Expr *value) {
  Ir *ir = with->ir;
  const Expr *image = with->images[index->as.number] = rewrite(with, value);
  ExprList conjuncts = conjuncts_of(ir->arena, flow.guard);
  Flow pinned = {ir_bool(ir, true), rewrite(with, flow.value), flow.is_ranged};
  FOR_EACH (conjunct, conjuncts) {
    if ((*conjunct)->needs & index->uses)
      pinned = restricted(ir, pinned, lies_within(with, index, image));
    pinned = restricted(ir, pinned, rewrite(with, *conjunct));
  }
  return pinned;
}

// A sum that is being made.
typedef struct {
  Ir *ir;
  Levels summed;
  Rebinding to;
  const Expr *outer_guard;
  ExprList inner_guard; // its conjuncts
} Sum;

static Flow without_pinned_indices(Sum *sum, Flow flow, ExprList scope) {
  FOR_EACH (index, scope) {
    const Expr *value = pinned_value(sum->ir->arena, flow.guard, *index, scope);
    if (!value || !((*index)->uses & sum->summed)) continue;
    flow = pinned_flow(rewrite_create(sum->ir), flow, *index, value);
    sum->summed &= ~(*index)->uses;
  }
  return flow;
}

static void split_guard(Sum *sum, const Expr *guard) {
  Arena *arena = sum->ir->arena;
  ExprList conjuncts = conjuncts_of(arena, guard);
  sum->outer_guard = ir_bool(sum->ir, true);
  FOR_EACH (conjunct, conjuncts)
    if ((*conjunct)->needs & sum->summed || (sum->inner_guard.count && has_read(arena, *conjunct)))
      PUSH(arena, sum->inner_guard, *conjunct);
    else
      sum->outer_guard = both(sum->ir, sum->outer_guard, *conjunct);
}

// Whether the index slides a window, as in x[i - k]. Padding is then faster than a shorter range.
static bool is_window_index(Arena *arena, const Expr *value, const Expr *index) {
  ExprList nodes = walk(arena, value);
  FOR_EACH (node, nodes)
    for (int d = 0; (*node)->op == OP_READ && d < (*node)->count; d++)
      if ((*node)->args[d]->uses & index->uses && (*node)->args[d] != index)
        return is_constant(index_end(index));
  return false;
}

// The index with those conditions of the inner guard that bound it moved into its range.
static const Expr *tightened(Sum *sum, const Expr *index) {
  Ir *ir = sum->ir;
  const Expr *low = index_low(index), *end = index_end(index);
  ExprList left = {0};
  Levels later = sum->summed & ~(index->uses - 1);
  FOR_EACH (conjunct, sum->inner_guard) {
    Linear gap;
    int64_t factor = gap_of_comparison(*conjunct, true, &gap) ? linear_factor(&gap, index) : 0;
    bool bounds = (factor == 1 || factor == -1) && (*conjunct)->args[0]->type == TYPE_I64 &&
                  linear_add_atom(&gap, index, -factor);
    const Expr *rest = bounds ? linear_expr(ir, &gap) : NULL;
    if (!rest || rest->needs & later || (left.count && has_read(ir->arena, rest)))
      PUSH(ir->arena, left, *conjunct);
    else if (factor > 0)
      low = simple(ir, OP_MAX, scaled(ir, rest, -1), low);
    else
      end = simple(ir, OP_MIN, shifted(ir, rest, 1), end);
  }
  sum->inner_guard = left;
  return ir_index(ir, index->as.number, low, end, index->name);
}

// Whether `condition` holds for some value of the index. An axis is taken to have one.
static const Expr *any_over(Ir *ir, const Expr *index, const Expr *condition) {
  if (condition->needs & index->uses) return simple(ir, OP_MAXIMUM, index, condition);
  if (is_axis(ir->arena, index)) return condition;
  return both(ir, balanced(ir, below(ir, index_low(index), index_end(index))), condition);
}

// With the bounds gone from it, the inner guard may start with conditions that are the same for
// every term. They leave the sum, but are evaluated only if it has a term.
static void hoist_conditions(Sum *sum) {
  Ir *ir = sum->ir;
  while (sum->inner_guard.count && !(sum->inner_guard.items[0]->needs & sum->summed)) {
    const Expr *has_terms = ir_bool(ir, true);
    for (int i = sum->to.indices.count - 1; i >= 0; i--)
      has_terms = any_over(ir, sum->to.indices.items[i], has_terms);
    sum->outer_guard =
        conjoin(ir, sum->outer_guard, both(ir, has_terms, sum->inner_guard.items[0]));
    sum->inner_guard = list_tail(sum->inner_guard, sum->inner_guard.count - 1);
  }
}

static const Expr *inner_guard_of(const Sum *sum) {
  return conjunction_without(sum->ir, sum->inner_guard, (ExprList){0});
}

// Moves to `outside` the factors that are the same in every term. Under a guard, only those that
// cannot be NaN leave.
static const Expr *take_out_factors(Sum *sum, const Expr *value, SignedFactors *outside) {
  Arena *arena = sum->ir->arena;
  SignedFactors all = factors_of(arena, value), inside = {0};
  ExprList *lists[][3] = {{&all.above, &inside.above, &outside->above},
                          {&all.below, &inside.below, &outside->below}};
  for (int side = 0; side < 2; side++)
    FOR_EACH (factor, *lists[side][0]) {
      bool stays = (*factor)->needs & sum->summed ||
                   (sum->inner_guard.count && (side || (*factor)->needs || !is_constant(*factor)));
      PUSH(arena, *lists[side][stays ? 1 : 2], *factor);
    }
  if (!outside->above.count && !outside->below.count && value->op != OP_NEGATE) return value;
  outside->is_negative = all.is_negative;
  return product_of_factors(sum->ir, value->type, inside);
}

static const Expr *sum_over(Ir *ir, const Expr *index, const Expr *term) {
  if (term->needs & index->uses || !is_axis(ir->arena, index))
    return simple(ir, OP_SUM, index, term);
  return real_product(ir, simple_cast(ir, term->type, index_extent(ir, index)), term);
}

// The extent of a dimension that a factor reads at `quotient`, outside which the term is 0 or an
// error. Null if there is none.
static const Expr *extent_read_at(Ir *ir, const Expr *value, const Expr *quotient) {
  SignedFactors factors = factors_of(ir->arena, value);
  FOR_EACH (factor, factors.above) {
    const Expr *read =
        is_pad(ir, *factor) && is_real((*factor)->args[2], 0) ? (*factor)->args[1] : *factor;
    for (int d = 0; read->op == OP_READ && d < read->count; d++)
      if (read->args[d] == quotient) return read->as.tensor->shape[d];
  }
  return NULL;
}

// Under `(i - r) % 2 == 0`, as in a transposed convolution, a sum over `i` with a factor at
// `(i - r) // 2` is a sum over that subscript, with no term to skip. Changes the index in `scope`.
static Flow over_quotient(Ir *ir, Flow flow, ExprList scope, int place, Levels summed) {
  const Expr *index = scope.items[place];
  FOR_EACH (other, scope)
    if (!is_axis(ir->arena, *other)) return flow;
  ExprList conjuncts = conjuncts_of(ir->arena, flow.guard);
  FOR_EACH (conjunct, conjuncts) {
    const Expr *const *sides = (*conjunct)->args;
    if ((*conjunct)->op != OP_EQUAL || !is_integer(sides[1], 0) || sides[0]->op != OP_MODULO)
      continue;
    const Expr *dividend = sides[0]->args[0], *step = sides[0]->args[1],
               *rest = minus(ir, dividend, index);
    if (!is_constant(step) || step->range.low <= 0 || rest->needs & summed ||
        has_read(ir->arena, rest))
      continue;
    const Expr *extent =
        extent_read_at(ir, flow.value, simple(ir, OP_FLOOR_DIVIDE, dividend, step));
    if (!extent) continue;
    Rewrite *with = rewrite_create(ir);
    scope.items[place] = ir_index(ir, index->as.number, ir_integer(ir, 0), extent, index->name);
    const Expr *old = minus(ir, times(ir, scope.items[place], step), rest);
    const Expr *exists = lies_within(with, index, old);
    with = rewrite_create(ir);
    with->images[index->as.number] = old;
    flow = rewritten_flow(with, flow);
    return (Flow){conjoin(ir, exists, flow.guard), flow.value, flow.is_ranged};
  }
  return flow;
}

Flow summed_flow(Ir *ir, Flow flow, ExprList scope, Levels kept, bool is_exact) {
  Sum sum = {ir, levels_of(scope) & ~kept, .to = rebinding_from(ir, levels_above(kept))};
  flow = without_pinned_indices(&sum, flow, scope);
  if (!sum.summed) return flow;
  scope.items = COPY_ARRAY(ir->arena, scope.items, scope.count);
  for (int i = 0; i < scope.count; i++)
    if (scope.items[i]->uses & sum.summed) flow = over_quotient(ir, flow, scope, i, sum.summed);
  split_guard(&sum, flow.guard);
  FOR_EACH (index, scope) {
    if (!((*index)->uses & sum.summed)) continue;
    bool tightens = flow.is_ranged && !is_window_index(ir->arena, flow.value, *index);
    const Expr *narrow = tightens ? tightened(&sum, *index) : *index;
    rebind_under(&sum.to, narrow, inner_guard_of(&sum));
  }
  hoist_conditions(&sum);
  SignedFactors outside = {0};
  const Expr *term = rewrite(sum.to.rewrite, take_out_factors(&sum, flow.value, &outside));
  const Expr *reached = rewrite(sum.to.rewrite, inner_guard_of(&sum));
  is_exact |= is_true(reached) && (outside.above.count || outside.below.count);
  term = guarded(ir, reached, term);
  for (int i = sum.to.indices.count - 1; i >= 0; i--) {
    term = sum_over(ir, sum.to.indices.items[i], term);
    reached = any_over(ir, sum.to.indices.items[i], reached);
  }
  PUSH(ir->arena, outside.above, term);
  Flow total = {sum.outer_guard, product_of_factors(ir, term->type, outside), flow.is_ranged};
  return is_exact ? restricted(ir, total, reached) : total;
}
