// Takes a gradient back through one expression. Each node is a tensor over the indices that it
// needs, so a gradient is summed over the others on its way in, and passes through the node once.
#include "compiler/gradient/derivation.h"
#include "compiler/gradient/ragged.h"

#include "compiler/ir/combiner.h"

// What has come to a read, under one guard and in one scope.
typedef struct {
  const Expr *read;
  ExprList scope;
  Flow flow;
} Arrival;

typedef struct {
  Derivation *d;
  Ir *ir;
  const Variable *owner;
  ExprMap flows;
  LIST(Arrival *) arrivals;
  ExprMap latest_arrivals;
} ReverseSweep;

static bool needs_exact_guard(const Variable *variable) {
  return variable->traits & (HAS_UNPROVEN_READ | HAS_SINGULARITY);
}

void flow_into_read(Derivation *d, const Expr *read, ExprList scope, Flow flow) {
  Variable *variable = variable_read_by(d, read);
  add_to_adjoint(d->ir, &variable->adjoint,
                 (Scatter){&variable->is, read->args, scope, flow, false},
                 needs_exact_guard(variable));
}

static void arrive(ReverseSweep *s, const Expr *read, ExprList scope, Flow flow) {
  Arrival *arrival = (Arrival *)map_get(&s->latest_arrivals, read);
  if (arrival && arrival->flow.guard == flow.guard && are_same_lists(arrival->scope, scope)) {
    arrival->flow = merged_flow(s->ir, arrival->flow, flow, true);
    return;
  }
  arrival = arena_copy(s->ir->arena, &(Arrival){read, scope, flow}, sizeof *arrival);
  PUSH(s->ir->arena, s->arrivals, arrival);
  map_put(&s->latest_arrivals, read, arrival);
}

// The flow to an operand of a cast, a choice, a sum or a difference.
static Flow passed_on(Ir *ir, const Expr *node, int operand, Flow flow) {
  if (node->op == OP_CAST)
    return with_value(flow, simple_cast(ir, node->args[0]->type, flow.value));
  if (node->op == OP_SELECT)
    return restricted(ir, flow, operand == 1 ? node->args[0] : opposite(ir, node->args[0]));
  bool negates = node->op == OP_NEGATE || (node->op == OP_SUBTRACT && operand == 1);
  return negates ? with_value(flow, real_negation(ir, flow.value)) : flow;
}

static bool passes_on(const Expr *node) {
  return node->op == OP_CAST || node->op == OP_SELECT || node->op == OP_NEGATE ||
         node->op == OP_ADD || node->op == OP_SUBTRACT;
}

// -1 unless there is just one.
static int only_active_operand(ReverseSweep *s, const Expr *node) {
  int found = -1;
  for (int i = 0; i < node->count; i++) {
    if (!is_active(s->d, node->args[i])) continue;
    if (found >= 0) return -1;
    found = i;
  }
  return found;
}

// The flow to a node that has the terms of ragged rows and lacks the rows, by way of a tensor that
// the rows scatter to. It has a null value for any other node.
static Flow scattered_by_rows(ReverseSweep *s, const Expr *node, ExprList scope, Flow flow) {
  Ir *ir = s->ir;
  if (!flow.is_ranged) return (Flow){0};
  ExprList own = scope_of(ir->arena, node), shape = {0};
  Rewrite *to_own = rewrite_create(ir);
  FOR_EACH (index, own) {
    if (!is_axis(ir->arena, *index) || shape.count == MAX_RANK) return (Flow){0};
    to_own->images[shape.count] = *index;
    PUSH(ir->arena, shape, index_end(*index));
  }
  Variable *terms = NEW(ir->arena, Variable);
  terms->is = (Tensor){.name = "term",
                       .parameter = -1,
                       .type = node->type,
                       .rank = shape.count,
                       .shape = shape.items};
  terms->traits = traits_of(s->d, node) | HAS_SINGULARITY;
  Scatter scatter = {&terms->is, own.items, scope, flow, false}, ragged = scatter;
  if (!(restore_ragged_range(ir, &ragged) & node->needs)) return (Flow){0};
  add_to_adjoint(ir, &terms->adjoint, scatter, true);
  return rewritten_flow(to_own, settled_flow(s->d, terms));
}

// Sums wait for a read if they can, so that `pad(x[..], 0) * w[..]` gives one sum of products.
static void send(ReverseSweep *s, const Expr *node, ExprList scope, Flow flow) {
  if (!flow.value || !is_active(s->d, node)) return;
  const Expr *subscript;
  for (int operand; passes_on(node) && !elements_of_table(s->ir->arena, node, &subscript).count &&
                    (operand = only_active_operand(s, node)) >= 0;
       node = node->args[operand])
    flow = passed_on(s->ir, node, operand, flow);
  if (is_false(flow.guard)) return;
  if (node->op == OP_READ || node->op == OP_SCALAR) {
    arrive(s, node, scope, flow);
    return;
  }
  Flow scattered = scattered_by_rows(s, node, scope, flow);
  flow = scattered.value ? scattered : summed_flow(s->ir, flow, scope, node->needs, true);
  const Flow *earlier = map_get(&s->flows, node);
  if (earlier) flow = merged_flow(s->ir, *earlier, flow, true);
  map_put(&s->flows, node, arena_copy(s->ir->arena, &flow, sizeof flow));
}

// A tensor that holds the node's value serves for it, unless it is an output that would only be
// more to read.
static const Expr *value_of(const ReverseSweep *s, const Expr *node) {
  const Tensor *owner = s->owner ? &s->owner->is : NULL;
  if (!owner || node->needs != levels_of(owner->indices)) return node;
  bool is_held = owner->parameter < 0 ? node == owner->value
                                      : node == without_rounding(owner->value) &&
                                            s->owner->is_reduced && !type_is_f8(owner->type);
  return is_held ? element_of(s->ir, owner) : node;
}

static ExprList extended(Arena *arena, ExprList scope, ExprList more) {
  ExprList all = {0};
  FOR_EACH (index, scope) PUSH(arena, all, *index);
  FOR_EACH (index, more) PUSH(arena, all, *index);
  return all;
}

static const Expr *through_let(Ir *ir, const Expr *expr) {
  if (expr->op != OP_READ || expr->as.tensor->kind != TENSOR_LET) return expr;
  return substitute_all(ir, expr->as.tensor->value, expr->args, expr->count);
}

// The deviations from a mean add up to 0, so the sum of their squares has no gradient for that
// mean. Gives whether the sum is one of those.
static bool back_through_variance(ReverseSweep *s, ReductionNest nest, ExprList scope, Flow flow) {
  if (!is_square(nest.term)) return false;
  const Expr *deviation = through_let(s->ir, nest.term->args[0]);
  for (int i = 0; i < 2 && deviation->op == OP_SUBTRACT; i++) {
    const Expr *value = deviation->args[i], *mean = through_let(s->ir, deviation->args[!i]);
    if (!is_mean(s->ir, mean) || deviation->args[!i]->needs & levels_of(nest.indices)) continue;
    ReductionNest own = nest_of(s->ir->arena, mean->args[0]);
    if (own.term != value || !are_same_lists(own.indices, nest.indices)) continue;
    const Expr *twice = real_product(s->ir, ir_real(s->ir, value->type, i ? -2 : 2), flow.value);
    differentiate(s->d, value, scope,
                  with_value(flow, real_product(s->ir, twice, nest.term->args[0])), NULL);
    return true;
  }
  return false;
}

static bool keeps_tiles_whole(const Expr *condition, Contraction product, Flow flow, Arena *arena) {
  if (!(condition->uses & ~product.sides[0]) || !(condition->uses & ~product.sides[1])) return true;
  bool compares_integers =
      op_info[condition->op].form == FORM_COMPARISON && condition->args[0]->type == TYPE_I64;
  if (condition->op == OP_EQUAL && compares_integers)
    return condition->args[0]->op == OP_INDEX || condition->args[1]->op == OP_INDEX;
  return compares_integers && (flow.is_ranged || !has_read(arena, condition));
}

Flow as_operand(Derivation *d, const Expr *sum, Flow flow) {
  Ir *ir = d->ir;
  Contraction product = contraction_of(d->arena, sum);
  if (!product.is_one) return flow;
  ExprList conjuncts = conjuncts_of(d->arena, flow.guard);
  const Expr *kept = ir_bool(ir, true), *folded = kept;
  FOR_EACH (conjunct, conjuncts) {
    bool stays = keeps_tiles_whole(*conjunct, product, flow, d->arena) &&
                 (is_true(folded) || !(traits_of(d, *conjunct) & HAS_UNPROVEN_READ));
    const Expr **part = stays || traits_of(d, sum) & HAS_UNPROVEN_READ ? &kept : &folded;
    *part = both(ir, *part, *conjunct);
  }
  flow.guard = kept;
  flow.value = guarded(ir, folded, flow.value);
  Type half = product.half == TYPE_COUNT ? product.narrow : product.half;
  if (half != TYPE_COUNT && half_type_of(flow.value) != half && flow.value->type == TYPE_F32)
    flow.value = simple_cast(ir, half, flow.value);
  return flow;
}

// Of an f32 operand times a bf16 one, as attention's weights and values may be. The gradient of the
// narrow one is rounded in the end, so the wide one may be on its way there.
static void back_through_mixed_product(ReverseSweep *s, const Expr *term, ExprList scope,
                                       Flow flow) {
  Ir *ir = s->ir;
  bool is_first = half_type_of(term->args[0]) == TYPE_BF16;
  const Expr *narrow = term->args[!is_first], *wide = term->args[is_first];
  send(s, wide, scope, with_value(flow, real_product(ir, flow.value, narrow)));
  send(s, narrow, scope,
       with_value(flow, real_product(ir, flow.value, simple_cast(ir, TYPE_BF16, wide))));
}

static void back_through_sum(ReverseSweep *s, const Expr *node, ExprList scope, Flow flow) {
  ReductionNest nest = nest_of(s->ir->arena, node);
  const Expr *term = nest.term;
  scope = extended(s->ir->arena, scope, nest.indices);
  if (back_through_variance(s, nest, scope, flow)) return;
  flow = as_operand(s->d, node, flow);
  if (contraction_of(s->ir->arena, node).narrow == TYPE_BF16 && term->op == OP_MULTIPLY &&
      term->type == TYPE_F32 &&
      (half_type_of(term->args[0]) == TYPE_BF16 || half_type_of(term->args[1]) == TYPE_BF16))
    back_through_mixed_product(s, term, scope, flow);
  else
    send(s, term, scope, flow);
}

// A value of the forward kernel that only its gradient needs. It may be saved like any other.
static const Expr *forward_value(ReverseSweep *s, const Expr *value, Flow flow, const char *name) {
  const Expr *read = named(s->d->backward.loop ? &s->d->backward : &s->d->forward, value, name);
  if (read->op != OP_READ) return read;
  Variable *variable = variable_of(read->as.tensor);
  variable->is_wholly_read |= is_true(flow.guard) && is_true(stays_inside(s->ir, read)) &&
                              read == element_of(s->ir, read->as.tensor);
  return read;
}

// A nest of axes is searched as one index, so that one place says which term it was.
static void back_through_nested_extreme(ReverseSweep *s, ReductionNest nest, Op search,
                                        ExprList scope, Flow flow) {
  Ir *ir = s->ir;
  const Expr *count = ir_integer(ir, 1), *strides[MAX_LEVELS];
  for (int i = nest.indices.count - 1; i >= 0; i--) {
    strides[i] = count;
    count = times(ir, count, index_extent(ir, nest.indices.items[i]));
  }
  const Expr *flat = ir_index(ir, nest.indices.items[0]->as.number, ir_integer(ir, 0), count, NULL);
  Rewrite *with = rewrite_create(ir);
  for (int i = 0; i < nest.indices.count; i++) {
    const Expr *index = nest.indices.items[i],
               *whole = simple(ir, OP_FLOOR_DIVIDE, flat, strides[i]);
    with->images[index->as.number] = i ? simple(ir, OP_MODULO, whole, index_end(index)) : whole;
  }
  const Expr *place =
      forward_value(s, simple(ir, search, flat, rewrite(with, nest.term)), flow, NULL);
  FOR_EACH (index, nest.indices)
    flow = restricted(ir, flow,
                      simple(ir, OP_EQUAL, *index,
                             substitute(ir, with->images[(*index)->as.number], flat, place)));
  send(s, nest.term, extended(ir->arena, scope, nest.indices), flow);
}

static void back_through_extreme(ReverseSweep *s, const Expr *node, ExprList scope, Flow flow) {
  static const Op searches[OP_COUNT] = {[OP_MAXIMUM] = OP_ARGMAX,
                                        [OP_MINIMUM] = OP_ARGMIN,
                                        [OP_RANKED_MAX] = OP_RANKED_ARGMAX,
                                        [OP_RANKED_MIN] = OP_RANKED_ARGMIN};
  Ir *ir = s->ir;
  ReductionNest nest = nest_of(ir->arena, node);
  bool is_box = nest.indices.count > 1;
  FOR_EACH (index, nest.indices) is_box &= is_axis(ir->arena, *index);
  if (is_box) {
    back_through_nested_extreme(s, nest, searches[node->op], scope, flow);
    return;
  }
  const Expr *index = reduction_index(node), *rank = is_ranked(node) ? rank_of(node) : NULL;
  const Expr *search = simple(ir, searches[node->op], index, reduction_body(node), rank);
  const Expr *place = forward_value(s, search, flow, NULL);
  // A rank past the last term gives the place -1, which such an index may have too.
  if (rank && index->range.low < 0)
    flow = restricted(ir, flow,
                      both(ir, simple(ir, OP_LESS_EQUAL, ir_integer(ir, 0), rank),
                           below(ir, rank, index_extent(ir, index))));
  send(s, reduction_body(node), extended(ir->arena, scope, (ExprList){&index, 1, 1}),
       restricted(ir, flow, simple(ir, OP_EQUAL, index, place)));
}

// A term's gradient is the product of the others. Division gives it, but for a term that is 0.
static void back_through_product(ReverseSweep *s, const Expr *node, ExprList scope, Flow flow) {
  Ir *ir = s->ir;
  const Expr *index = reduction_index(node), *term = reduction_body(node);
  const Expr *zero = ir_real(ir, node->type, 0), *is_zero = simple(ir, OP_EQUAL, term, zero);
  const Expr *zeros = simple(ir, OP_SUM, index, simple_cast(ir, TYPE_I32, is_zero));
  const Expr *rest = simple(ir, OP_PRODUCT, index,
                            simple(ir, OP_SELECT, is_zero, ir_real(ir, node->type, 1), term));
  const Expr *is_alone = simple(ir, OP_EQUAL, forward_value(s, zeros, flow, "zeros"),
                                ir_constant(ir, TYPE_I32, (Value){.integer = 1}));
  const Expr *of_zero = guarded(ir, is_alone, forward_value(s, rest, flow, "nonzero"));
  scope = extended(ir->arena, scope, (ExprList){&index, 1, 1});
  const Expr *share = real_quotient(ir, real_product(ir, flow.value, value_of(s, node)), term);
  send(s, term, scope, restricted(ir, with_value(flow, share), opposite(ir, is_zero)));
  send(s, term, scope,
       restricted(ir, with_value(flow, real_product(ir, flow.value, of_zero)), is_zero));
}

static void back_through_clamp(ReverseSweep *s, const Expr *node, ExprList scope, Flow flow) {
  Ir *ir = s->ir;
  const Expr *raised = node->args[0], *x = raised->args[0], *low = raised->args[1];
  const Expr *high = node->args[1], *is_cut = simple(ir, OP_GREATER, raised, high);
  const Expr *inside =
      both(ir, simple(ir, OP_LESS_EQUAL, low, x), simple(ir, OP_LESS_EQUAL, x, high));
  const Expr *is_raised = both(ir, below(ir, x, low), simple(ir, OP_LESS_EQUAL, low, high));
  send(s, x, scope, with_value(flow, guarded(ir, inside, flow.value)));
  send(s, low, scope, with_value(flow, guarded(ir, is_raised, flow.value)));
  send(s, high, scope, with_value(flow, guarded(ir, is_cut, flow.value)));
}

static void back_through_operation(ReverseSweep *s, const Expr *node, ExprList scope, Flow flow) {
  Ir *ir = s->ir;
  const Expr *subscript;
  ExprList elements = elements_of_table(ir->arena, node, &subscript);
  for (int k = 0; k < elements.count; k++)
    send(s, elements.items[k], scope,
         restricted(ir, flow, simple(ir, OP_EQUAL, subscript, ir_integer(ir, k))));
  if (elements.count) return;
  Activation activation = activation_of(ir, node);
  if (is_clamp(node)) {
    back_through_clamp(s, node, scope, flow);
  } else if (is_square(node)) {
    const Expr *twice = real_product(ir, ir_real(ir, node->type, 2), flow.value);
    send(s, node->args[0], scope, with_value(flow, real_product(ir, twice, node->args[0])));
  } else if (activation.kind) {
    send(s, activation.argument, scope,
         with_value(flow, apply_activation_rule(s->d, activation, flow.value)));
  } else {
    for (int i = 0; i < node->count; i++) {
      if (!is_active(s->d, node->args[i])) continue;
      send(s, node->args[i], scope,
           passes_on(node)
               ? passed_on(ir, node, i, flow)
               : with_value(flow, apply_rule(s->d, node, i, flow.value, value_of(s, node))));
    }
  }
}

static bool is_worth_entering(const Expr *expr, const void *sweep) {
  return expr->op != OP_READ && is_active(((const ReverseSweep *)sweep)->d, expr);
}

void differentiate(Derivation *d, const Expr *root, ExprList scope, Flow flow,
                   const Variable *owner) {
  ReverseSweep s = {d, d->ir, owner, .flows.arena = d->arena, .latest_arrivals.arena = d->arena};
  send(&s, root, scope, flow);
  ExprList order = walk_all(d->arena, &root, 1, is_worth_entering, &s);
  for (int i = order.count - 1; i >= 0; i--) {
    const Expr *node = order.items[i];
    const Flow *arrived = map_get(&s.flows, node);
    if (!arrived) continue;
    ExprList own = scope_of(d->arena, node);
    if (node->op == OP_SUM)
      back_through_sum(&s, node, own, *arrived);
    else if (node->op == OP_PRODUCT)
      back_through_product(&s, node, own, *arrived);
    else if (is_reduction(node))
      back_through_extreme(&s, node, own, *arrived);
    else
      back_through_operation(&s, node, own, *arrived);
  }
  FOR_EACH (arrival, s.arrivals)
    flow_into_read(d, (*arrival)->read, (*arrival)->scope, (*arrival)->flow);
}
