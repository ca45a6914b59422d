// Takes the statements from the last to the first. By a tensor's turn all its readers have added to
// its adjoint, which becomes a statement of the backward kernel and flows on.
#include "compiler/gradient/loop.h"

enum { MOST_CONDITIONS = 12 };

// A guard that is long, or has a search or alternatives in it, is worked out once.
static const Expr *with_named_parts(Derivation *d, const Expr *guard, const char *name) {
  ExprList conjuncts = conjuncts_of(d->arena, guard);
  if (conjuncts.count > MOST_CONDITIONS) return named(&d->backward, guard, name);
  const Expr *result = ir_bool(d->ir, true);
  FOR_EACH (conjunct, conjuncts) {
    bool is_costly = (*conjunct)->op == OP_OR || (*conjunct)->nesting;
    result = both(d->ir, result, is_costly ? named(&d->backward, *conjunct, name) : *conjunct);
  }
  return result;
}

// Whether anything flows to an element.
static const Expr *is_reached(Derivation *d, const Adjoint *adjoint, const Tensor *tensor) {
  const char *name = JOIN(d->arena, "reaches_", tensor->name);
  const Expr *gathered = adjoint->gathered.value ? adjoint->gathered.guard : ir_bool(d->ir, false);
  if (!adjoint->scatters.count || is_true(gathered)) return with_named_parts(d, gathered, name);
  const Tensor *marks = &write_let(&d->backward, name, tensor, gathered)->is;
  FOR_EACH (scatter, adjoint->scatters) {
    Scatter marking = *scatter;
    marking.flow.value = ir_bool(d->ir, true);
    marks = &write_update(&d->backward, marks, UPDATE_ASSIGN, marking)->is;
  }
  return element_of(d->ir, marks);
}

bool has_gradient(const Variable *variable) {
  const Adjoint *adjoint = &variable->adjoint;
  return variable->is_active &&
         (adjoint->base || adjoint->gathered.value || adjoint->scatters.count);
}

// All but the scatters.
static const Expr *gathered_sum(Derivation *d, const Variable *variable) {
  const Adjoint *adjoint = &variable->adjoint;
  const Expr *sum = adjoint->base ? element_of(d->ir, adjoint->base)
                                  : ir_real(d->ir, type_info[variable->is.type].computed, 0);
  if (!adjoint->gathered.value) return sum;
  return real_sum(d->ir, sum, guarded(d->ir, adjoint->gathered.guard, adjoint->gathered.value));
}

static const Tensor *with_scatters(Derivation *d, const Tensor *sum, const Adjoint *adjoint) {
  FOR_EACH (scatter, adjoint->scatters) {
    Scatter terms = *scatter;
    // The planner may then store it, from the tensor cores.
    if (!terms.is_slice && contraction_of(d->arena, terms.flow.value).is_one)
      terms.flow.value = named(&d->backward, terms.flow.value, JOIN(d->arena, sum->name, "_terms"));
    sum = &write_update(&d->backward, sum, UPDATE_ADD, terms)->is;
  }
  return sum;
}

const Tensor *dense_adjoint(Derivation *d, const Variable *variable) {
  const Tensor *tensor = &variable->is, *start = variable->adjoint.base;
  if (!start || variable->adjoint.gathered.value)
    start = &write_definition(&d->backward, JOIN(d->arena, "d", tensor->name), tensor,
                              gathered_sum(d, variable))
                 ->is;
  return with_scatters(d, start, &variable->adjoint);
}

void add_dense_gradient(Derivation *d, Variable *variable, const Tensor *gradient) {
  Adjoint *adjoint = &variable->adjoint;
  if (adjoint->base)
    adjoint->gathered =
        merged_flow(d->ir, adjoint->gathered, whole_flow(d->ir, element_of(d->ir, gradient)), true);
  else
    adjoint->base = gradient;
}

Flow settled_flow(Derivation *d, Variable *variable) {
  Ir *ir = d->ir;
  const Tensor *tensor = &variable->is;
  const Adjoint *adjoint = &variable->adjoint;
  const char *name = JOIN(d->arena, "d", tensor->name);
  Flow flow = adjoint->gathered;
  if (adjoint->base || adjoint->scatters.count) {
    flow = whole_flow(ir, element_of(ir, dense_adjoint(d, variable)));
    // A loop keeps no record of what it has reached.
    if (adjoint->base && variable->traits & HAS_UNPROVEN_READ)
      flow.guard = simple(ir, OP_NOT_EQUAL, flow.value, ir_real(ir, flow.value->type, 0));
    else if (!adjoint->base && variable->traits & (HAS_UNPROVEN_READ | HAS_SINGULARITY))
      flow.guard = is_reached(d, adjoint, tensor);
    return flow;
  }
  // Both products that it enters then take one copy.
  if (!tensor->previous) flow = as_operand(d, without_rounding(tensor->value), flow);
  flow.guard = is_reached(d, &(Adjoint){.gathered = flow}, tensor);
  // One that is the same along an axis can then leave the sums over it.
  if (flow.value->uses != levels_of(tensor_axes(ir, tensor)))
    return with_value(flow, named(&d->backward, flow.value, name));
  return with_value(flow,
                    element_of(d->ir, &write_let(&d->backward, name, tensor, flow.value)->is));
}

static void back_through_homogeneities(Derivation *d, const Variable *variable, Flow flow) {
  Ir *ir = d->ir;
  FOR_EACH (homogeneity, variable->homogeneities) {
    if (!variable_of(homogeneity->source->as.tensor)->is_active) continue;
    const Expr *value = real_product(ir, real_product(ir, homogeneity->rate, flow.value),
                                     element_of(ir, &variable->is));
    if (homogeneity->is_scale) value = real_quotient(ir, value, homogeneity->source);
    flow_into_read(d, homogeneity->source, variable->is.indices, with_value(flow, value));
  }
}

// `flow` is over the axes of the updated tensor; the result is over the update's indices.
static Flow at_places(Ir *ir, const Tensor *update, Flow flow) {
  Rewrite *with = rewrite_create(ir);
  for (int d = 0; d < update->rank; d++) with->images[d] = update->subscripts[d];
  flow = rewritten_flow(with, flow);
  flow.guard = conjoin(ir, update->condition, flow.guard);
  return flow;
}

static const Expr *is_overwritten(Derivation *d, const Tensor *update) {
  Adjoint writes = {0};
  Flow each = {update->condition, ir_real(d->ir, TYPE_F32, 1), false};
  add_to_adjoint(d->ir, &writes,
                 (Scatter){update, update->subscripts, update->indices, each, false}, true);
  return is_reached(d, &writes, update);
}

// For `max=` and `min=`: the values that equal the result share its gradient.
static void share_among_ties(Derivation *d, Variable *variable, Flow *to_values,
                             Flow *to_previous) {
  Ir *ir = d->ir;
  const Tensor *update = &variable->is;
  const Expr *result = element_of(ir, update), *one = ir_real(ir, result->type, 1);
  const Expr *stays = simple(ir, OP_EQUAL, element_of(ir, update->previous), result);
  const Expr *wins = simple(ir, OP_EQUAL, update->value, ir_read(ir, update, update->subscripts));
  Variable *ties = write_let(&d->backward, "ties", update, guarded(ir, stays, one));
  Flow each = {both(ir, update->condition, wins), one, false};
  ties = write_update(&d->backward, &ties->is, UPDATE_ADD,
                      (Scatter){update, update->subscripts, update->indices, each, false});
  Flow share =
      with_value(*to_previous, real_quotient(ir, to_previous->value, element_of(ir, &ties->is)));
  *to_values = restricted(ir, at_places(ir, update, share), wins);
  *to_previous = restricted(ir, share, stays);
  variable->is_compared = true;
}

// In a loop the gradient is changed in place, so that a pass costs what it touches.
static void pass_on_in_place(Derivation *d, const Tensor *update, const Tensor *gradient,
                             Flow *to_values) {
  Ir *ir = d->ir;
  if (update->is_slice) {
    ExprList shape = {0};
    FOR_EACH (index, update->indices) PUSH(d->arena, shape, index_end(*index));
    const Tensor like = {.rank = shape.count, .shape = shape.items};
    const char *name = JOIN(d->arena, gradient->name, "_slice");
    to_values->value =
        element_of(ir, &write_definition(&d->backward, name, &like, to_values->value)->is);
  }
  Flow zeros = {update->condition, ir_real(ir, gradient->type, 0), false};
  if (update->update == UPDATE_ASSIGN)
    gradient = &write_update(
                    &d->backward, gradient, UPDATE_ASSIGN,
                    (Scatter){update, update->subscripts, update->indices, zeros, update->is_slice})
                    ->is;
  add_dense_gradient(d, variable_of(update->previous), gradient);
}

static void back_through_update(Derivation *d, Variable *variable, Flow flow) {
  Ir *ir = d->ir;
  const Tensor *update = &variable->is;
  Variable *previous = variable_of(update->previous);
  Flow to_values = at_places(ir, update, flow);
  bool passes_on = previous->is_active && !variable->ends_history;
  if (update->update == UPDATE_MAX || update->update == UPDATE_MIN) {
    share_among_ties(d, variable, &to_values, &flow);
  } else if (passes_on && update->loop && variable->adjoint.base) {
    pass_on_in_place(d, update, flow.value->as.tensor, &to_values);
    passes_on = false;
  } else if (passes_on && update->update == UPDATE_ASSIGN) {
    flow = restricted(ir, flow, opposite(ir, is_overwritten(d, update)));
  }
  if (passes_on && !is_false(flow.guard))
    previous->adjoint.gathered = merged_flow(ir, previous->adjoint.gathered, flow, true);
  to_values.value = simple_cast(ir, update->value->type, to_values.value);
  differentiate(d, update->value, update->indices, to_values, NULL);
}

static void back_through_statement(Derivation *d, Variable *variable) {
  const Tensor *tensor = &variable->is;
  Flow flow = settled_flow(d, variable);
  variable->is_wholly_read = is_true(flow.guard);
  variable->is_read_in_ranges = flow.is_ranged && !is_true(flow.guard);
  if (tensor->kind == TENSOR_UPDATED) {
    back_through_update(d, variable, flow);
    return;
  }
  back_through_homogeneities(d, variable, flow);
  differentiate(d, tensor->value, tensor->indices, flow, variable);
}

void back_through_statements(Derivation *d, int first, int end) {
  for (int place = end - 1; place >= first; place--) {
    const Tensor *tensor = d->forward.kernel->tensors.items[place];
    if (tensor->kind == TENSOR_FINAL)
      place = back_through_loop(d, place);
    else if (tensor->value && has_gradient(variable_of(tensor)))
      back_through_statement(d, variable_of(tensor));
  }
}

static Tensor gradient_like(Derivation *d, const Tensor *tensor, TensorKind kind) {
  return (Tensor){.kind = kind,
                  .name = JOIN(d->arena, "d", tensor->name),
                  .parameter = tensor->parameter,
                  .type = tensor->type,
                  .rank = tensor->rank,
                  .shape = tensor->shape};
}

// The slices that a loop writes go straight to the output. They define it if they cover it.
static const Tensor *as_output(Derivation *d, const Tensor *final, const Tensor *input) {
  const Tensor *slice = final;
  while (slice->kind == TENSOR_FINAL) slice = slice->previous->next;
  variable_of(slice)->is.value = simple_cast(d->ir, input->type, slice->value);
  const ForLoop *loop = slice->loop;
  int along = dimension_along(slice, loop);
  if (!loop->outer && along >= 0 && slice->indices.count == slice->rank - 1 &&
      is_integer(loop->low, 0) && copy_expression(&d->backward, loop->end) == slice->shape[along])
    variable_of(slice->previous)->is.previous = NULL;
  const Tensor *chains[] = {final, slice};
  for (int i = 0; i < COUNT_OF(chains); i++)
    for (const Tensor *version = chains[i]; version; version = version->previous) {
      variable_of(version)->is.parameter = input->parameter;
      variable_of(version)->is.type = input->type;
    }
  return final;
}

static const Tensor *write_result(Derivation *d, const Variable *input) {
  const Adjoint *adjoint = &input->adjoint;
  if (adjoint->base && variable_of(adjoint->base)->is_written_once && !adjoint->gathered.value &&
      !adjoint->scatters.count)
    return as_output(d, adjoint->base, &input->is);
  Tensor start = gradient_like(d, &input->is, TENSOR_DEFINED);
  start.indices = tensor_axes(d->ir, &start);
  start.value = simple_cast(d->ir, start.type, gathered_sum(d, input));
  return with_scatters(d, &write_statement(&d->backward, start)->is, adjoint);
}

// Until its parameters are chosen, the backward kernel has the forward one's, and the result of an
// input is its gradient.
void write_adjoints(Derivation *d) {
  const Kernel *kernel = d->forward.kernel;
  d->backward = start_writing(d, kernel);
  Parameter *parameters = d->backward.kernel->parameters.items;
  for (int p = 0; p < kernel->parameters.count; p++) {
    const Tensor *output = parameters[p].result;
    parameters[p].result = NULL;
    if (!output || !d->request->chosen[p]) continue;
    Variable *given = write_statement(&d->backward, gradient_like(d, output, TENSOR_INPUT));
    given->is_gradient = true;
    variable_of(output)->adjoint.gathered = whole_flow(d->ir, element_of(d->ir, &given->is));
  }
  back_through_statements(d, 0, kernel->tensors.count);
  for (int p = 0; p < kernel->parameters.count; p++)
    if (d->parameters[p] && d->request->chosen[p])
      parameters[p].result = write_result(d, d->parameters[p]);
  finish_writing(&d->backward);
}
