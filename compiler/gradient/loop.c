#include "compiler/gradient/loop.h"

#include "compiler/ir/roots.h"

int dimension_along(const Tensor *slice, const ForLoop *loop) {
  for (int d = 0; d < slice->rank; d++)
    if (slice->subscripts[d] == loop->counter) return d;
  return -1;
}

const Tensor *only_slice_of(Arena *arena, const Tensor *carried) {
  const Tensor *next = carried->next, *slice = next;
  if (next->kind == TENSOR_FINAL) {
    next = next->previous;
    slice = only_slice_of(arena, next);
  }
  if (!slice || !slice->is_slice || next->previous != carried) return NULL;
  for (int d = 0; d < slice->rank; d++)
    if (has_read(arena, slice->subscripts[d])) return NULL;
  return dimension_along(slice, carried->loop) < 0 ? NULL : slice;
}

// A history is a tensor that the loop only writes, a slice in each pass, as it does most outputs.
// Its gradient needs no carrying: each pass reads its own slice of the final one.
static bool is_history(Arena *arena, const Tensor *carried, const bool *is_read) {
  const Tensor *slice = only_slice_of(arena, carried);
  for (const Tensor *version = slice; version; version = version->previous) {
    bool is_rectangle = is_size_expression(arena, version->loop->low) &&
                        is_size_expression(arena, version->loop->end);
    if (is_read[version->number] || !is_rectangle) return false;
    if (version->next && is_read[version->next->number]) return false;
    if (version == carried) return true;
  }
  return false;
}

// Whether the passes leave an element of a history as it was.
static const Expr *is_untouched(Ir *ir, const Tensor *carried) {
  const Tensor *slice = only_slice_of(ir->arena, carried);
  ExprList axes = tensor_axes(ir, carried);
  Rewrite *at_element = rewrite_create(ir);
  const Expr *written = ir_bool(ir, true);
  for (const ForLoop *loop = slice->loop; loop != carried->loop->outer; loop = loop->outer) {
    const Expr *axis = axes.items[dimension_along(slice, loop)];
    rewrite_as(at_element, loop->counter, axis);
    written =
        both(ir, written,
             both(ir, simple(ir, OP_LESS_EQUAL, loop->low, axis), below(ir, axis, loop->end)));
  }
  for (int d = 0; d < slice->rank; d++)
    if (slice->subscripts[d]->op != OP_INDEX)
      written =
          both(ir, written,
               simple(ir, OP_EQUAL, axes.items[d], rewrite(at_element, slice->subscripts[d])));
  return opposite(ir, written);
}

typedef struct {
  Variable *of;        // an active tensor from outside the loop, or a carried one
  const Tensor *start; // its gradient before the backward loop
  Variable *carried;   // the same within that
  bool starts_at_zero;
} AdjointAccumulator;

typedef LIST(AdjointAccumulator) Accumulators;

// The active tensors and scalars that the body reads from outside. Marks all that it reads.
static Accumulators find_outer_operands(Derivation *d, const Reversal *r, bool *is_read) {
  Accumulators operands = {0};
  FOR_EACH (tensor, r->body) {
    ExprList roots = statement_roots(d->arena, *tensor);
    ExprList nodes = walk_all(d->arena, roots.items, roots.count, NULL, NULL);
    FOR_EACH (node, nodes) {
      if ((*node)->op != OP_READ && (*node)->op != OP_SCALAR) continue;
      Variable *read = variable_read_by(d, *node);
      if (!is_read[read->is.number] && read->is_active && !lies_in_loop(read->is.loop, r->loop))
        PUSH(d->arena, operands, (AdjointAccumulator){.of = read});
      is_read[read->is.number] = true;
    }
  }
  return operands;
}

static void start_history(Derivation *d, Variable *final) {
  const Tensor *carried = final->is.previous;
  if (!has_gradient(final)) return;
  Flow flow = settled_flow(d, final);
  Variable *next = variable_of(carried->next);
  next->adjoint.gathered = flow;
  next->ends_history = true;
  if (!carried->previous || !variable_of(carried->previous)->is_active || final->ends_history)
    return;
  flow = restricted(d->ir, flow, is_untouched(d->ir, carried));
  Adjoint *before = &variable_of(carried->previous)->adjoint;
  if (!is_false(flow.guard)) before->gathered = merged_flow(d->ir, before->gathered, flow, true);
}

// The passes then write the gradient, and need not add to it.
static bool writes_each_slice_once(const AdjointAccumulator *sum, const ForLoop *loop) {
  const Adjoint *adjoint = &sum->of->adjoint;
  if (!sum->starts_at_zero || adjoint->base != &sum->carried->is || adjoint->gathered.value ||
      adjoint->scatters.count != 1)
    return false;
  const Scatter *slice = adjoint->scatters.items;
  for (int d = 0; d < slice->tensor->rank && slice->is_slice; d++)
    if (slice->subscripts[d] == loop->counter) return true;
  return false;
}

static void close_accumulator(Derivation *d, AdjointAccumulator *sum, const ForLoop *loop) {
  const Tensor *carried = &sum->carried->is;
  if (writes_each_slice_once(sum, loop)) {
    sum->carried->is.next =
        &write_update(&d->backward, carried, UPDATE_ASSIGN, sum->of->adjoint.scatters.items[0])->is;
    sum->carried->is_written_once = true;
  } else {
    sum->carried->is.next = dense_adjoint(d, sum->of);
  }
}

// Writes one pass of the backward loop, into `r->adjoint`.
static void write_pass(Derivation *d, Reversal *r, Accumulators sums, int first) {
  Writer outer = d->backward;
  d->backward = start_writing(d, outer.kernel);
  d->backward.loop = r->loop;
  FOR_EACH (sum, sums) {
    sum->carried = write_carried(&d->backward, sum->start);
    bool is_state = sum->of->is.loop == r->loop;
    Variable *last = is_state ? variable_of(sum->of->is.next) : sum->of;
    last->adjoint = (Adjoint){.base = &sum->carried->is};
  }
  back_through_statements(d, first, first + r->body.count);
  FOR_EACH (sum, sums) close_accumulator(d, sum, r->loop);
  FOR_EACH (tensor, d->backward.kernel->tensors) PUSH(d->arena, r->adjoint, *tensor);
  d->backward = outer;
}

int back_through_loop(Derivation *d, int place) {
  const Tensor *const *tensors = d->forward.kernel->tensors.items;
  Reversal r = {.loop = tensors[place]->previous->loop};
  for (; !lies_in_loop(tensors[place]->loop, r.loop); place--)
    PUSH(d->arena, r.finals, tensors[place]);
  int first = place;
  while (first && lies_in_loop(tensors[first - 1]->loop, r.loop)) first--;
  r.body = (TensorList){(const Tensor **)tensors + first, place + 1 - first, 0};
  bool flows = false;
  FOR_EACH (final, r.finals) flows |= has_gradient(variable_of(*final));
  if (!flows) return first;

  bool *is_read = NEW_ARRAY(d->arena, bool, d->tensor_count);
  Accumulators sums = find_outer_operands(d, &r, is_read);
  FOR_EACH (sum, sums) {
    sum->starts_at_zero = !has_gradient(sum->of);
    sum->start = dense_adjoint(d, sum->of);
  }
  for (int i = r.finals.count - 1; i >= 0; i--) {
    Variable *final = variable_of(r.finals.items[i]);
    if (is_history(d->arena, final->is.previous, is_read))
      start_history(d, final);
    else if (final->is_active)
      PUSH(d->arena, sums,
           (AdjointAccumulator){variable_of(final->is.previous), .start = dense_adjoint(d, final)});
  }
  // Outer operands come first, so that their statements still find the old state's gradient.
  write_pass(d, &r, sums, first);
  TensorList finals = replay(d, &r);
  for (int i = 0; i < sums.count; i++) {
    Variable *of = sums.items[i].of;
    if (of->is.loop != r.loop) of->adjoint = (Adjoint){.base = finals.items[i]};
  }
  for (int i = 0; i < sums.count; i++) {
    const Tensor *of = &sums.items[i].of->is;
    if (of->loop == r.loop && of->previous)
      add_dense_gradient(d, variable_of(of->previous), finals.items[i]);
  }
  return first;
}
