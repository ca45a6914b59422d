#include "compiler/gradient/transpose.h"

#include "compiler/gradient/algebra.h"
#include "compiler/gradient/idiom.h"
#include "compiler/gradient/ragged.h"
#include "compiler/ir/prove.h"

static Levels levels_in_subscripts(const Scatter *terms) {
  Levels levels = 0;
  for (int d = 0; d < terms->tensor->rank; d++) levels |= terms->subscripts[d]->needs;
  return levels;
}

Scatter moved_scatter(Scatter terms, const Rebinding *to, Flow flow) {
  return (Scatter){terms.tensor, rewrite_each(to->rewrite, terms.subscripts, terms.tensor->rank),
                   to->indices, flow, false};
}

// With `k == best[i]` in the guard and no `i` in the subscripts, a gather would search all `i` for
// the few that chose its `k`. So the read becomes one at `best[i]`.
static Scatter without_searches(Ir *ir, Scatter terms) {
  for (int i = terms.indices.count - 1; i >= 0; i--) {
    const Expr *index = terms.indices.items[i];
    const Expr *value = pinned_value(ir->arena, terms.flow.guard, index, terms.indices);
    Levels placed = levels_in_subscripts(&terms);
    if (!value || !(placed & index->uses) || !(value->uses & ~placed)) continue;
    Rebinding to = rebinding_from(ir, 0);
    FOR_EACH (other, terms.indices)
      if (*other != index) rebind(&to, *other);
    terms = moved_scatter(terms, &to, pinned_flow(to.rewrite, terms.flow, index, value));
  }
  return terms;
}

// The nodes `index // n` and `index % n` in the subscripts, where `n` is made of sizes.
static ExprList divisions_of(Arena *arena, const Scatter *terms, const Expr *index) {
  ExprList nodes = walk_all(arena, terms->subscripts, terms->tensor->rank, outside_reads, NULL),
           divisions = {0};
  FOR_EACH (node, nodes)
    if (((*node)->op == OP_FLOOR_DIVIDE || (*node)->op == OP_MODULO) && (*node)->args[0] == index &&
        is_size_expression(arena, (*node)->args[1]))
      PUSH(arena, divisions, *node);
  return divisions;
}

static bool is_positive_divisor(Ir *ir, const Expr *index, const Expr *divisor) {
  return divisor->range.low > 0 || quotient_limit(ir, index, divisor);
}

// The finest of those divisors that the index can be split by, or null.
static const Expr *divisor_of(Ir *ir, const Scatter *terms, const Expr *index) {
  if (!is_axis(ir->arena, index)) return NULL;
  ExprList divisions = divisions_of(ir->arena, terms, index);
  const Expr *finest = NULL;
  FOR_EACH (division, divisions) {
    const Expr *divisor = (*division)->args[1];
    bool is_only_a_quotient =
        divisions.count == 1 && (*division)->op == OP_FLOOR_DIVIDE && divisor->range.low == 0;
    if ((is_positive_divisor(ir, index, divisor) || is_only_a_quotient) &&
        (!finest || exact_quotient(ir, finest, divisor)))
      finest = divisor;
  }
  return finest;
}

// Writes `index` as `group * divisor + member`, which leaves its subscripts linear.
static Scatter split_index(Ir *ir, Scatter terms, const Expr *index, const Expr *divisor) {
  Rebinding to = rebinding_from(ir, 0);
  const Expr *zero = ir_integer(ir, 0), *group = NULL, *member = NULL;
  const Expr *groups = quotient_limit(ir, index, divisor), *inside = ir_bool(ir, true);
  FOR_EACH (other, terms.indices) {
    if (*other != index) {
      rebind(&to, *other);
      continue;
    }
    const Expr *padded = shifted(ir, plus(ir, index_end(index), divisor), -1);
    const Expr *count = groups ? groups : simple(ir, OP_FLOOR_DIVIDE, padded, divisor),
               *members = divisor;
    // A divisor of 0, which `H // G` may be, puts every value in the first group.
    if (!is_positive_divisor(ir, index, divisor)) {
      count = simple(ir, OP_MAX, count, ir_integer(ir, 1));
      members = simple(ir, OP_SELECT, below(ir, zero, divisor), divisor, index_end(index));
    }
    group = bind_fresh(&to, zero, count, "g");
    member = bind_fresh(&to, zero, members, "r");
    // An index with one value is that value, in every node that stands for a part of this one.
    group = shifted(ir, group, 0);
    member = shifted(ir, member, 0);
    const Expr *whole = plus(ir, times(ir, group, divisor), member);
    to.rewrite->images[index->as.number] = whole;
    if (!groups) inside = below(ir, whole, index_end(index));
  }
  ExprList divisions = divisions_of(ir->arena, &terms, index);
  FOR_EACH (division, divisions) {
    const Expr *coarser = exact_quotient(ir, (*division)->args[1], divisor);
    if (!coarser || !is_positive_divisor(ir, group, coarser)) continue;
    const Expr *part = simple(ir, (*division)->op, group, coarser);
    rewrite_as(to.rewrite, *division,
               (*division)->op == OP_MODULO ? plus(ir, times(ir, part, divisor), member) : part);
  }
  rewrite_as(to.rewrite, simple(ir, OP_FLOOR_DIVIDE, index, divisor), group);
  if (is_positive_divisor(ir, index, divisor))
    rewrite_as(to.rewrite, simple(ir, OP_MODULO, index, divisor), member);
  Flow flow = rewritten_flow(to.rewrite, terms.flow);
  flow.guard = conjoin(ir, inside, flow.guard);
  return moved_scatter(terms, &to, flow);
}

static Scatter with_linear_subscripts(Ir *ir, Scatter terms) {
  int splits = 0;
  for (int i = 0; i < terms.indices.count && splits < MAX_RANK; i++) {
    const Expr *divisor = divisor_of(ir, &terms, terms.indices.items[i]);
    if (!divisor) continue;
    terms = split_index(ir, terms, terms.indices.items[i--], divisor);
    splits++;
  }
  return terms;
}

// A subscript is a sum of strides times indices that have no image yet, and a rest.
typedef struct {
  const Expr *index, *stride;
} Digit;

typedef LIST(Digit) DigitList;

typedef struct {
  Ir *ir;
  Scatter terms;
  ExprList axes;
  Rebinding to;        // its indices are those that the gather sums over
  Levels open, solved; // indices with no image yet, and those whose image is a solution
  const Expr *lands;   // whether a term lands on the element
} GatherSolver;

static bool find_digits(GatherSolver *g, const Expr *expr, const Expr *stride, DigitList *digits) {
  Ir *ir = g->ir;
  Linear sum = linear_of(expr);
  for (const Term *term = sum.terms; term < sum.terms + sum.count; term++) {
    const Expr *atom = term->atom, *step = scaled(ir, stride, term->factor);
    if (!(atom->uses & g->open)) continue;
    if (atom->op == OP_INDEX) {
      FOR_EACH (digit, *digits)
        if (digit->index == atom) return false;
      PUSH(ir->arena, *digits, (Digit){atom, step});
      continue;
    }
    if (atom->op != OP_MULTIPLY) return false;
    bool size_first = is_size_expression(ir->arena, atom->args[0]);
    if (!size_first && !is_size_expression(ir->arena, atom->args[1])) return false;
    if (!find_digits(g, atom->args[size_first], times(ir, step, atom->args[!size_first]), digits))
      return false;
  }
  return !sum.wrapped;
}

static void settle(GatherSolver *g, const Expr *index, const Expr *value) {
  g->to.rewrite->images[index->as.number] = value;
  g->open &= ~index->uses;
  g->solved |= index->uses;
  if (is_axis(g->ir->arena, index))
    g->lands = conjoin(g->ir, g->lands, lies_within(g->to.rewrite, index, value));
}

// If one digit stays below a stride that divides all the others, it is the remainder by that.
static bool take_lowest_digit(GatherSolver *g, DigitList *digits, const Expr **distance) {
  Ir *ir = g->ir;
  FOR_EACH (lowest, *digits) {
    if (!is_integer(lowest->stride, 1) || !is_axis(ir->arena, lowest->index)) continue;
    FOR_EACH (next, *digits) {
      const Expr *radix = next->stride;
      if (next == lowest || !prove_ordered(ir, index_end(lowest->index), 0, radix)) continue;
      DigitList higher = {0};
      FOR_EACH (other, *digits) {
        const Expr *stride = other == lowest ? NULL : exact_quotient(ir, other->stride, radix);
        if (stride) PUSH(ir->arena, higher, (Digit){other->index, stride});
      }
      if (higher.count != digits->count - 1) continue;
      settle(g, lowest->index, simple(ir, OP_MODULO, *distance, radix));
      *distance = simple(ir, OP_FLOOR_DIVIDE, *distance, radix);
      *digits = higher;
      return true;
    }
  }
  return false;
}

// Of overlapping digits, one is solved for and the gather sums over the others. That one is a
// ragged index if there is one, else the one that seems longest. Null if none will do.
static const Digit *longest_digit(Arena *arena, DigitList digits) {
  const Digit *best = NULL;
  FOR_EACH (digit, digits) {
    bool is_ragged = !is_axis(arena, digit->index);
    if (best && !is_axis(arena, best->index)) {
      if (is_ragged) return NULL;
    } else if (!best || is_ragged ||
               (is_constant(index_end(best->index)) &&
                digit->index->range.high > best->index->range.high)) {
      best = digit;
    }
  }
  return best && is_constant(best->stride) ? best : NULL;
}

// Whether the terms come from a tensor that has all these indices, as attention's scores have.
static bool is_dense_in(const GatherSolver *g, Levels levels) {
  ExprList nodes = walk(g->ir->arena, g->terms.flow.value);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ && ((*node)->uses & levels) == levels) return true;
  return false;
}

// As with a bias at `i - j`, or at such a distance along each of two axes. A scatter can ride with
// whatever works the scores out.
static bool walks_diagonals(const GatherSolver *g, const Expr *major, const Expr *minor,
                            int digits) {
  return (digits > 2 || !is_constant(index_end(minor))) &&
         is_dense_in(g, major->uses | minor->uses);
}

static bool solve_digits(GatherSolver *g, DigitList digits, const Expr *distance) {
  Ir *ir = g->ir;
  while (take_lowest_digit(g, &digits, &distance)) continue;
  // The sum is unordered, and the outermost index is most often the long one.
  for (int i = 1; i < digits.count; i++)
    if (digits.items[i].index->uses < digits.items[0].index->uses) {
      Digit first = digits.items[0];
      digits.items[0] = digits.items[i];
      digits.items[i] = first;
    }
  const Digit *major = longest_digit(ir->arena, digits);
  if (!major || major->stride->as.value.integer == INT64_MIN) return false;
  FOR_EACH (digit, digits) {
    if (digit == major) continue;
    if (walks_diagonals(g, major->index, digit->index, digits.count)) return false;
    g->open &= ~digit->index->uses;
    distance = minus(ir, distance, times(ir, rebind(&g->to, digit->index), digit->stride));
  }
  int64_t stride = major->stride->as.value.integer, length = stride < 0 ? -stride : stride;
  distance = scaled(ir, distance, stride < 0 ? -1 : 1);
  g->lands =
      conjoin(ir, g->lands, simple(ir, OP_EQUAL, modulo(ir, distance, length), ir_integer(ir, 0)));
  settle(g, major->index, divided(ir, distance, length));
  return true;
}

// A subscript `e // n` is solved as `e`, for each remainder.
static const Expr *dividend_of(const Expr *subscript) {
  bool divides = subscript->op == OP_FLOOR_DIVIDE && is_constant(subscript->args[1]) &&
                 subscript->args[1]->range.low > 0;
  return divides ? subscript->args[0] : subscript;
}

// The subscript with the fewest open indices among those that are linear in them, or -1.
static int next_subscript(GatherSolver *g, DigitList *digits) {
  int best = -1;
  for (int d = 0; d < g->axes.count; d++) {
    const Expr *subscript = dividend_of(g->terms.subscripts[d]);
    DigitList found = {0};
    if (!(subscript->uses & g->open) || !find_digits(g, subscript, ir_integer(g->ir, 1), &found))
      continue;
    // Solving would move the subscript's own reads out from under the guard.
    if (!is_true(g->terms.flow.guard) && has_read(g->ir->arena, subscript)) continue;
    if (found.count && (best < 0 || found.count < digits->count)) {
      best = d;
      *digits = found;
    }
  }
  return best;
}

// Whether the terms are products that are summed over `levels`, as an expert's gradient is over its
// tokens. The planner sorts those by the subscript, and the tensor cores take them. An index
// that the subscript depends on is no side of a product, since each of its values has other terms.
static bool is_grouped_product(const GatherSolver *g, const Expr *subscript) {
  Levels levels = subscript->uses & ~g->solved;
  SignedFactors factors = factors_of(g->ir->arena, g->terms.flow.value);
  Levels own[2] = {0};
  int count = 0;
  FOR_EACH (factor, factors.above)
    if ((*factor)->uses & levels && (*factor)->uses & g->solved && count < 2)
      own[count++] = (*factor)->uses & g->solved & ~subscript->uses;
  return (own[0] & ~own[1]) && (own[1] & ~own[0]);
}

// Gives the dimensions that are solved, as a set; false if the terms are better scattered.
static bool solve_subscripts(GatherSolver *g, uint32_t *dimensions) {
  Ir *ir = g->ir;
  DigitList digits;
  for (int d; (d = next_subscript(g, &digits)) >= 0; *dimensions |= 1U << d) {
    Rewrite *at_origin = rewrite_create(ir);
    FOR_EACH (digit, digits) at_origin->images[digit->index->as.number] = ir_integer(ir, 0);
    const Expr *subscript = g->terms.subscripts[d], *place = g->axes.items[d];
    const Expr *rest = rewrite(at_origin, dividend_of(subscript));
    if (rest->needs & g->open) return false;
    if (dividend_of(subscript) != subscript)
      place = plus(ir, times(ir, place, subscript->args[1]),
                   bind_fresh(&g->to, ir_integer(ir, 0), subscript->args[1], "r"));
    if (!solve_digits(g, digits, minus(ir, place, rewrite(g->to.rewrite, rest)))) return false;
  }
  for (int d = 0; d < g->axes.count; d++) {
    const Expr *subscript = g->terms.subscripts[d];
    bool is_searched = !(*dimensions >> d & 1) && subscript->uses & ~g->solved;
    if (is_searched && !(has_read(ir->arena, subscript) && is_grouped_product(g, subscript)))
      return false;
  }
  FOR_EACH (index, g->terms.indices) {
    Levels needs = (*index)->needs;
    if (!has_bounds_from_data(ir->arena, *index) || !(needs & ~g->solved) || !(needs & g->solved))
      continue;
    // Finding the row of a ragged element would take a search.
    if ((*index)->uses & g->solved &&
        (!is_dense_in(g, needs) ||
         are_rows_apart(ir->arena, index_low(*index), index_end(*index), g->terms.flow.value)))
      return false;
    // Its bounds would be read where the guard does not allow it.
    if (!is_true(g->terms.flow.guard) || g->to.indices.count) return false;
  }
  return true;
}

// Adds to `flow` the ranges of those solved indices at `levels` that are no axes.
static Flow within_ragged_ranges(GatherSolver *g, Flow flow, Levels levels) {
  FOR_EACH (index, g->terms.indices) {
    if (!((*index)->uses & levels & g->solved) || is_axis(g->ir->arena, *index)) continue;
    const Expr *value = g->to.rewrite->images[(*index)->as.number];
    flow = restricted(g->ir, flow, lies_within(g->to.rewrite, *index, value));
    flow.is_ranged |= !is_size_expression(g->ir->arena, index_low(*index)) ||
                      !is_size_expression(g->ir->arena, index_end(*index));
  }
  return flow;
}

// A window's gradient is one again: `pad(dy[i - r], 0) * w[r]`. That needs one factor to have all
// the indices that slide. `written` is the product before any index was split.
static Flow as_padded_product(GatherSolver *g, Flow flow, Levels window, const Expr *written) {
  Ir *ir = g->ir;
  Levels sliding = 0;
  FOR_EACH (index, g->terms.indices)
    if ((*index)->uses & g->solved && g->to.rewrite->images[(*index)->as.number]->needs & window)
      sliding |= (*index)->uses;
  const Expr *value = g->terms.flow.value;
  if (!sliding || value->op != OP_MULTIPLY || written->op != OP_MULTIPLY) return flow;
  bool is_second = value->args[1]->uses & sliding;
  const Expr *weight = written->args[!is_second];
  if (value->args[!is_second]->needs & sliding || weight->op != OP_READ ||
      !is_true(stays_inside(ir, weight)))
    return flow;
  ExprList conditions = conjuncts_of(ir->arena, flow.guard),
           landing = conjuncts_of(ir->arena, g->lands);
  const Expr *inside = ir_bool(ir, true), *rest = inside;
  FOR_EACH (condition, conditions) {
    bool slides = (*condition)->needs & window;
    // The planner parts a strided window into phases by the guard on its terms.
    if (has_read(ir->arena, *condition) ||
        (slides && ((*condition)->op == OP_EQUAL || !list_holds(&landing, *condition))))
      return flow;
    *(slides ? &inside : &rest) = both(ir, slides ? inside : rest, *condition);
  }
  const Expr *padded = guarded(ir, inside, rewrite(g->to.rewrite, value->args[is_second]));
  return (Flow){rest, times(ir, padded, rewrite(g->to.rewrite, value->args[!is_second])),
                flow.is_ranged};
}

// Has a null value if the terms are better scattered.
static Flow gathered(Ir *ir, Scatter terms, bool is_exact) {
  GatherSolver g = {ir, with_linear_subscripts(ir, terms), tensor_axes(ir, terms.tensor),
                    rebinding_from(ir, terms.tensor->rank), .lands = ir_bool(ir, true)};
  g.open = levels_of(g.terms.indices);
  uint32_t dimensions = 0;
  if (!solve_subscripts(&g, &dimensions)) return (Flow){0};
  Levels window = levels_of(g.to.indices);
  FOR_EACH (index, g.terms.indices)
    if ((*index)->uses & g.open) rebind(&g.to, *index);

  Rewrite *with = g.to.rewrite;
  for (int d = 0; d < g.axes.count; d++)
    if (dimensions >> d & 1 && rewrite(with, g.terms.subscripts[d])->needs & g.axes.items[d]->uses)
      rewrite_as(with, g.terms.subscripts[d], g.axes.items[d]);
  Flow flow = {g.lands, rewrite(with, g.terms.flow.value), terms.flow.is_ranged};
  ExprList conjuncts = conjuncts_of(ir->arena, g.terms.flow.guard);
  FOR_EACH (conjunct, conjuncts)
    flow = restricted(ir, within_ragged_ranges(&g, flow, (*conjunct)->needs),
                      rewrite(with, *conjunct));
  flow = within_ragged_ranges(&g, flow, g.solved);
  for (int d = 0; d < g.axes.count; d++)
    if (!(dimensions >> d & 1))
      flow = restricted(
          ir, flow, simple(ir, OP_EQUAL, g.axes.items[d], rewrite(with, g.terms.subscripts[d])));
  if (!is_exact) flow = as_padded_product(&g, flow, window, terms.flow.value);
  return summed_flow(ir, flow, g.to.indices, levels_of(g.axes), is_exact);
}

// Indices inside the last one that the subscripts need are summed first, which saves atomics. So is
// any other that a product contracts.
static Scatter compacted(Ir *ir, Scatter terms) {
  Levels placed = levels_in_subscripts(&terms), kept = placed;
  SignedFactors factors = factors_of(ir->arena, terms.flow.value);
  FOR_EACH (index, terms.indices) {
    int users = 0;
    FOR_EACH (factor, factors.above) users += ((*factor)->uses & (*index)->uses) != 0;
    if ((*index)->uses < placed && users < 2) kept |= (*index)->needs;
  }
  Flow flow = summed_flow(ir, terms.flow, terms.indices, kept, true);
  Rebinding to = rebinding_from(ir, 0);
  FOR_EACH (index, terms.indices)
    if ((*index)->uses & kept) rebind_under(&to, *index, flow.guard);
  return moved_scatter(terms, &to, rewritten_flow(to.rewrite, flow));
}

static bool has_counter(Arena *arena, const Scatter *terms) {
  ExprList nodes = walk_all(arena, terms->subscripts, terms->tensor->rank, NULL, NULL);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_COUNTER) return true;
  return false;
}

// Gathers into the slice that the subscripts with no index pick. False if there is none.
static bool gather_into_slice(Ir *ir, Scatter terms, Scatter *slice) {
  ExprList shape = {0}, varying = {0}, subscripts = {0};
  for (int d = 0; d < terms.tensor->rank; d++) {
    if (!terms.subscripts[d]->needs) continue;
    PUSH(ir->arena, shape, terms.tensor->shape[d]);
    PUSH(ir->arena, varying, terms.subscripts[d]);
  }
  const Tensor view = {.rank = shape.count, .shape = shape.items};
  Scatter within = {&view, varying.items, terms.indices, terms.flow, false};
  if (view.rank == terms.tensor->rank || has_counter(ir->arena, &within)) return false;
  Flow flow = gathered(ir, within, true);
  if (!flow.value) return false;
  ExprList axes = tensor_axes(ir, &view);
  for (int d = 0, next = 0; d < terms.tensor->rank; d++)
    PUSH(ir->arena, subscripts,
         terms.subscripts[d]->needs ? axes.items[next++] : terms.subscripts[d]);
  *slice = (Scatter){terms.tensor, subscripts.items, axes, flow, is_true(flow.guard)};
  // An update with a condition needs some index.
  if (!slice->is_slice && !axes.count)
    PUSH(ir->arena, slice->indices, ir_index(ir, 0, ir_integer(ir, 0), ir_integer(ir, 1), NULL));
  return true;
}

static void add_slice(Ir *ir, Adjoint *adjoint, Scatter slice) {
  FOR_EACH (other, adjoint->scatters) {
    if (!slice.is_slice || !other->is_slice ||
        ir_read(ir, slice.tensor, slice.subscripts) != ir_read(ir, slice.tensor, other->subscripts))
      continue;
    other->flow = merged_flow(ir, other->flow, slice.flow, true);
    return;
  }
  PUSH(ir->arena, adjoint->scatters, slice);
}

void add_to_adjoint(Ir *ir, Adjoint *adjoint, Scatter terms, bool is_exact) {
  terms = without_searches(ir, terms);
  Scatter slice;
  if (adjoint->base && gather_into_slice(ir, terms, &slice)) {
    add_slice(ir, adjoint, slice);
    return;
  }
  bool touches_a_part = adjoint->base && has_counter(ir->arena, &terms);
  Scatter ragged = terms;
  bool would_search = restore_ragged_range(ir, &ragged) & levels_in_subscripts(&terms);
  Flow flow = touches_a_part || would_search ? (Flow){0} : gathered(ir, terms, is_exact);
  if (!flow.value)
    PUSH(ir->arena, adjoint->scatters, compacted(ir, ragged));
  else if (!is_false(flow.guard))
    adjoint->gathered = merged_flow(ir, adjoint->gathered, flow, is_exact);
}
