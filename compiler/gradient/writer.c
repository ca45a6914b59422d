// Writing a kernel. Each pass copies the statements of the one before, so that a tensor is
// replaced, inlined or named by saying what its reads become.
#include "compiler/gradient/derivation.h"

#include "compiler/ir/prove.h"
#include "compiler/ir/roots.h"

Writer start_writing(Derivation *d, const Kernel *signature) {
  Kernel *kernel = arena_copy(d->arena, signature, sizeof *signature);
  kernel->parameters.items =
      COPY_ARRAY(d->arena, signature->parameters.items, signature->parameters.count);
  kernel->parameters.capacity = kernel->parameters.count;
  kernel->tensors.items = NULL;
  kernel->tensors.count = kernel->tensors.capacity = 0;
  return (Writer){d, kernel, .to_name.arena = d->arena, .lets.arena = d->arena};
}

Writer start_moving(const Writer *into, const ForLoop *loop, const Expr *counter) {
  Arena *arena = into->d->arena;
  Writer to = {into->d,
               into->kernel,
               .to_name.arena = arena,
               .lets.arena = arena,
               .loop = into->loop,
               .loops.arena = arena,
               .counters.arena = arena};
  map_put(&to.loops, loop->counter, into->loop);
  map_put(&to.counters, loop->counter, counter);
  return to;
}

const ForLoop *new_loop(Ir *ir, const ForLoop *outer, const char *name, const Expr *low,
                        const Expr *end, bool downward) {
  ForLoop *loop = NEW(ir->arena, ForLoop);
  *loop = (ForLoop){outer, outer ? outer->depth + 1 : 0, name, low, end, .downward = downward};
  loop->counter = ir_node(ir, OP_COUNTER, TYPE_I64, (Payload){.loop = loop}, 0, NULL);
  return loop;
}

Variable *new_variable(Derivation *d, Tensor tensor) {
  Variable *variable = NEW(d->arena, Variable);
  variable->is = tensor;
  variable->is.number = d->tensor_count++;
  find_traits(d, variable);
  return variable;
}

Variable *write_statement(Writer *to, Tensor tensor) {
  tensor.loop = to->loop;
  Variable *variable = new_variable(to->d, tensor);
  variable->is_invented = true;
  PUSH(to->d->arena, to->kernel->tensors, &variable->is);
  return variable;
}

Variable *write_let(Writer *to, const char *name, const Tensor *like, const Expr *value) {
  return write_statement(to, (Tensor){.kind = TENSOR_LET,
                                      .name = name,
                                      .parameter = -1,
                                      .type = value->type,
                                      .rank = like->rank,
                                      .shape = like->shape,
                                      .indices = tensor_axes(to->d->ir, like),
                                      .value = value});
}

Variable *write_definition(Writer *to, const char *name, const Tensor *like, const Expr *value) {
  Variable *variable = write_let(to, name, like, value);
  variable->is.kind = TENSOR_DEFINED;
  return variable;
}

static Tensor version_after(const Tensor *previous, TensorKind kind) {
  return (Tensor){.kind = kind,
                  .name = previous->name,
                  .parameter = previous->parameter,
                  .type = previous->type,
                  .rank = previous->rank,
                  .shape = previous->shape,
                  .previous = previous};
}

Variable *write_carried(Writer *to, const Tensor *previous) {
  return write_statement(to, version_after(previous, TENSOR_CARRIED));
}

Variable *write_final(Writer *to, Variable *carried, const Tensor *next) {
  carried->is.next = next;
  return write_statement(to, version_after(&carried->is, TENSOR_FINAL));
}

Variable *write_update(Writer *to, const Tensor *previous, Update update, Scatter terms) {
  Ir *ir = to->d->ir;
  Tensor tensor = version_after(previous, TENSOR_UPDATED);
  tensor.indices = terms.indices;
  tensor.value = terms.flow.value;
  tensor.update = terms.is_slice ? UPDATE_ASSIGN : update;
  tensor.subscripts = terms.subscripts;
  tensor.condition = terms.flow.guard;
  tensor.is_slice = terms.is_slice;
  if (terms.is_slice && update == UPDATE_ADD)
    tensor.value = real_sum(ir, ir_read(ir, previous, terms.subscripts), tensor.value);
  return write_statement(to, tensor);
}

void set_image(Writer *to, const Tensor *tensor, const Expr *image) {
  while (to->images.count <= tensor->number) PUSH(to->d->arena, to->images, NULL);
  to->images.items[tensor->number] = image;
}

static const Expr *image_of(const Writer *to, const Tensor *tensor) {
  return tensor->number < to->images.count ? to->images.items[tensor->number] : NULL;
}

static const Tensor *copy_of(Writer *to, const Tensor *tensor) {
  const Expr *image = image_of(to, tensor);
  if (!image) return tensor;
  if (image->op == OP_READ && image->count == tensor->rank &&
      image == element_of(to->d->ir, image->as.tensor))
    return image->as.tensor;
  return &write_let(to, tensor->name, tensor, image)->is;
}

const Tensor *next_in_copy(Writer *to, const Tensor *carried) {
  const Expr *image = image_of(to, carried->next);
  to->loop = to->loops.count ? map_get(&to->loops, carried->loop->counter) : carried->loop;
  // A version that was recovered from outside the loop has no statement in it.
  if (image->op == OP_READ && lies_in_loop(image->as.tensor->loop, to->loop))
    return copy_of(to, carried->next);
  return &write_definition(to, carried->name, carried, image)->is;
}

static bool is_unconditional(const Expr *expr, const void *context) {
  (void)context;
  return expr->op != OP_SELECT && op_info[expr->op].form != FORM_LOGICAL;
}

// A size that the index stays below wherever `value` is evaluated, or null.
static const Expr *extent_for(Ir *ir, const Expr *index, const Expr *value, ExprList scope) {
  const Expr *low = index_low(index), *end = index_end(index);
  if (has_read(ir->arena, low) || !prove_ordered(ir, ir_integer(ir, 0), 0, low)) return NULL;
  if (is_size_expression(ir->arena, end)) return end;
  ExprList nodes = walk_all(ir->arena, &value, 1, is_unconditional, NULL);
  FOR_EACH (node, nodes)
    for (int d = 0; (*node)->op == OP_READ && d < (*node)->count; d++)
      if ((*node)->args[d] == index) return (*node)->as.tensor->shape[d];
  FOR_EACH (other, scope)
    if (is_axis(ir->arena, *other) && prove_ordered(ir, end, 0, index_end(*other)))
      return index_end(*other);
  return NULL;
}

typedef struct {
  const Expr *index, *quotient;
} IndexGrouping;

static bool is_outside_quotient(const Expr *expr, const void *context) {
  const IndexGrouping *grouping = context;
  return expr != grouping->quotient && expr->needs & grouping->index->uses;
}

// `index // n`, if the value uses the index in no other way. It then needs an element for each
// group.
static const Expr *only_quotient_of(Ir *ir, const Expr *value, const Expr *index) {
  IndexGrouping grouping = {index, NULL};
  ExprList nodes = walk_all(ir->arena, &value, 1, is_outside_quotient, &grouping);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_FLOOR_DIVIDE && (*node)->args[0] == index && is_axis(ir->arena, index) &&
        is_size_expression(ir->arena, (*node)->args[1]) &&
        quotient_limit(ir, index, (*node)->args[1]))
      grouping.quotient = *node;
  if (!grouping.quotient) return NULL;
  nodes = walk_all(ir->arena, &value, 1, is_outside_quotient, &grouping);
  return list_holds(&nodes, index) ? NULL : grouping.quotient;
}

static const char *name_for(Derivation *d, const Expr *value) {
  value = without_rounding(value);
  if (value->op == OP_DETACH) value = value->args[0];
  if (activation_of(d->ir, value).kind) return activation_of(d->ir, value).name;
  if (is_mean(d->ir, value)) return "mean";
  if (contraction_of(d->arena, value).is_one) return "dot";
  if (value->op == OP_SUM) return "total";
  if (value->op == OP_MAXIMUM && value->type != TYPE_BOOL) return "top";
  if (value->op == OP_RSQRT && traits_of(d, value) & HAS_REDUCTION) return "rstd";
  if (value->type == TYPE_BOOL) return "mask";
  OpForm form = op_info[value->op].form;
  bool has_name = form == FORM_MATH || form == FORM_NUMERIC || form == FORM_REDUCTION;
  return has_name ? op_info[value->op].spelling : "part";
}

const Expr *named(Writer *to, const Expr *value, const char *name) {
  Ir *ir = to->d->ir;
  if (!value->count || value->op == OP_READ || __builtin_popcountll(value->uses) > MAX_RANK)
    return value;
  ExprList scope = scope_of(ir->arena, value), subscripts = {0}, shape = {0};
  Rebinding own = rebinding_from(ir, 0);
  FOR_EACH (index, scope) {
    const Expr **image = &own.rewrite->images[(*index)->as.number];
    *image = ir_integer(ir, 0);
    if (!((*index)->uses & value->uses)) continue;
    const Expr *quotient = only_quotient_of(ir, value, *index);
    const Expr *extent = quotient ? quotient_limit(ir, *index, quotient->args[1])
                                  : extent_for(ir, *index, value, scope);
    if (!extent) return value;
    if (extent->count) extent = simple_like(ir, extent, extent->args);
    *image = bind_fresh(&own, ir_integer(ir, 0), extent, (*index)->name);
    if (quotient) rewrite_as(own.rewrite, quotient, *image);
    PUSH(ir->arena, subscripts, quotient ? quotient : *index);
    PUSH(ir->arena, shape, extent);
  }
  value = rewrite(own.rewrite, value);
  const Tensor *let = map_get(&to->lets, value), like = {.rank = shape.count, .shape = shape.items};
  if (!let || !are_same_lists(let->indices, own.indices) || !lies_in_loop(to->loop, let->loop)) {
    let = &write_let(to, name ? name : name_for(to->d, value), &like, value)->is;
    map_put(&to->lets, value, let);
  }
  return ir_read(ir, let, subscripts.items);
}

static const Expr *copy_node(Rewrite *self, const Expr *expr, const Expr *const *args) {
  Writer *to = self->context;
  Ir *ir = self->ir;
  const Expr *image = expr->op == OP_READ ? image_of(to, expr->as.tensor) : NULL;
  if (image) return substitute_all(ir, image, args, expr->count);
  if (expr->op == OP_COUNTER) return map_get(&to->counters, expr);
  if (!expr->count || expr->op == OP_INDEX) return NULL;
  const Expr *copy = to->tidies ? real_like(ir, expr, args) : simple_like(ir, expr, args);
  return expr != to->root && map_get(&to->to_name, expr) ? named(to, copy, NULL) : copy;
}

static Rebinding start_copy(Writer *to, const Expr *root) {
  Rebinding copy = rebinding_from(to->d->ir, 0);
  copy.rewrite->after = copy_node;
  copy.rewrite->context = to;
  to->root = root;
  return copy;
}

const Expr *copy_expression(Writer *to, const Expr *expr) {
  Rebinding copy = start_copy(to, NULL);
  ExprList scope = scope_of(to->d->arena, expr);
  FOR_EACH (index, scope) copy.rewrite->images[(*index)->as.number] = *index;
  return rewrite(copy.rewrite, expr);
}

// A loop inside a body that is being moved is made anew.
static const ForLoop *copy_loop(Writer *to, const ForLoop *old) {
  if (!to->loops.count) return old;
  const ForLoop *loop = map_get(&to->loops, old->counter);
  if (loop) return loop;
  const ForLoop *outer = copy_loop(to, old->outer);
  loop = new_loop(to->d->ir, outer, old->name, copy_expression(to, old->low),
                  copy_expression(to, old->end), old->downward);
  map_put(&to->loops, old->counter, loop);
  map_put(&to->counters, old->counter, loop->counter);
  return loop;
}

static Variable *copy_with(Writer *to, const Tensor *old, int parameter, Type type) {
  if (old->kind == TENSOR_FINAL)
    variable_of(copy_of(to, old->previous))->is.next = next_in_copy(to, old->previous);
  to->loop = copy_loop(to, old->loop);
  const Expr *root = old->kind == TENSOR_UPDATED || !old->value ? NULL : old->value;
  if (old->kind != TENSOR_LET && to->names_results) root = NULL;
  if (root && old->parameter >= 0) root = without_rounding(root);
  Rebinding copy = start_copy(to, root && root->uses == levels_of(old->indices) ? root : NULL);
  Tensor tensor = *old;
  tensor.parameter = parameter;
  tensor.type = type;
  tensor.shape = rewrite_each(copy.rewrite, old->shape, old->rank);
  FOR_EACH (index, old->indices) rebind(&copy, *index);
  tensor.indices = copy.indices;
  tensor.condition = rewrite(copy.rewrite, old->condition);
  tensor.value = rewrite(copy.rewrite, old->value);
  if (old->subscripts) tensor.subscripts = rewrite_each(copy.rewrite, old->subscripts, old->rank);
  if (old->previous) tensor.previous = copy_of(to, old->previous);
  Variable *variable = write_statement(to, tensor);
  // The user's own kernel has plain tensors.
  if (old->number < to->d->request->kernel->tensors.count) {
    variable->is_invented = false;
  } else {
    variable->is_invented = variable_of(old)->is_invented;
    variable->is_gradient = variable_of(old)->is_gradient;
  }
  if (old->kind == TENSOR_LET && !map_get(&to->lets, tensor.value))
    map_put(&to->lets, tensor.value, &variable->is);
  set_image(to, old, element_of(to->d->ir, &variable->is));
  return variable;
}

Variable *copy_statement(Writer *to, const Tensor *tensor) {
  return copy_with(to, tensor, tensor->parameter, tensor->type);
}

Variable *copy_as_let(Writer *to, const Tensor *tensor) {
  Ir *ir = to->d->ir;
  Variable *let = copy_with(to, tensor, -1, type_info[tensor->type].computed);
  // Any other statement has cast its values already.
  if (tensor->update == UPDATE_ADD && tensor->type != let->is.type) {
    const Expr *rounded = simple_cast(ir, tensor->type, element_of(ir, &let->is));
    set_image(to, tensor,
              element_of(ir, &write_definition(to, tensor->name, &let->is, rounded)->is));
  }
  return let;
}

TensorList tensors_used_by(Arena *arena, const Tensor *tensor) {
  ExprList roots = statement_roots(arena, tensor);
  ExprList nodes = walk_all(arena, roots.items, roots.count, NULL, NULL);
  TensorList used = {0};
  if (tensor->previous) PUSH(arena, used, tensor->previous);
  if (tensor->next) PUSH(arena, used, tensor->next);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ) PUSH(arena, used, (*node)->as.tensor);
  return used;
}

Kernel *finish_writing(Writer *to) {
  Kernel *kernel = to->kernel;
  Arena *arena = to->d->arena;
  TensorList pending = {0};
  to->loop = NULL;
  FOR_EACH (parameter, kernel->parameters) {
    if (!parameter->result) continue;
    parameter->result = copy_of(to, parameter->result);
    PUSH(arena, pending, parameter->result);
  }
  bool *is_needed = NEW_ARRAY(arena, bool, to->d->tensor_count);
  while (pending.count) {
    const Tensor *tensor = pending.items[--pending.count];
    if (is_needed[tensor->number]) continue;
    is_needed[tensor->number] = true;
    TensorList used = tensors_used_by(arena, tensor);
    FOR_EACH (other, used) PUSH(arena, pending, *other);
  }
  int kept = 0;
  FOR_EACH (statement, kernel->tensors) {
    const Tensor *tensor = *statement;
    // A carried tensor gets its next version when its final one is copied.
    const Tensor *decides = tensor->kind == TENSOR_FINAL ? tensor->previous : tensor;
    if (is_needed[decides->number] || tensor->kind == TENSOR_INPUT)
      kernel->tensors.items[kept++] = tensor;
  }
  kernel->tensors.count = kept;
  to->lets = (ExprMap){.arena = arena};
  FOR_EACH (tensor, kernel->tensors)
    if ((*tensor)->kind == TENSOR_LET) map_put(&to->lets, (*tensor)->value, *tensor);
  return kernel;
}
