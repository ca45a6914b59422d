// The form that is differentiated. Each reduction is a let, and so is each value that is made from
// one and then broadcast, such as a norm's `rsqrt(mean + eps)`. Those are what may be saved, and
// their gradients are worked out once for each element and not for each use.
#include "compiler/gradient/derivation.h"

#include "compiler/ir/roots.h"

// Marks a result's earlier versions, which share its memory.
static void mark_versions(bool *is_stored, const Tensor *version) {
  for (; version && !is_stored[version->number]; version = version->previous) {
    is_stored[version->number] = true;
    mark_versions(is_stored, version->next);
  }
}

// The same kernel, simplified and made of variables.
static Kernel *imported(Derivation *d) {
  const Kernel *kernel = d->request->kernel;
  Writer to = start_writing(d, kernel);
  bool *is_stored = NEW_ARRAY(d->arena, bool, kernel->tensors.count);
  FOR_EACH (parameter, kernel->parameters) mark_versions(is_stored, parameter->result);
  FOR_EACH (tensor, kernel->tensors) {
    if ((*tensor)->kind == TENSOR_INPUT)
      d->parameters[(*tensor)->parameter] = copy_statement(&to, *tensor);
    else if (is_stored[(*tensor)->number])
      copy_statement(&to, *tensor);
    else
      copy_as_let(&to, *tensor);
  }
  for (int p = 0; p < kernel->parameters.count; p++) {
    Parameter *parameter = &to.kernel->parameters.items[p];
    const Expr **shape = NEW_ARRAY(d->arena, const Expr *, parameter->rank);
    for (int i = 0; i < parameter->rank; i++) shape[i] = copy_expression(&to, parameter->shape[i]);
    parameter->shape = shape;
    if (parameter->role == ROLE_SCALAR)
      d->parameters[p] = new_variable(
          d, (Tensor){.name = parameter->name, .parameter = p, .type = parameter->type});
  }
  return finish_writing(&to);
}

static void choose_lets(Derivation *d, ExprMap *to_name, const Tensor *tensor) {
  ExprList roots = statement_roots(d->arena, tensor);
  ExprList nodes = walk_all(d->arena, roots.items, roots.count, NULL, NULL);
  FOR_EACH (root, roots)
    if (is_reduction(*root) || is_mean(d->ir, *root)) map_put(to_name, *root, *root);
  FOR_EACH (node, nodes) {
    const Expr *parent = *node;
    if (parent->op == OP_INDEX || is_mean(d->ir, parent)) continue;
    Levels around = parent->uses | (is_reduction(parent) ? reduction_index(parent)->uses : 0);
    for (int i = is_reduction(parent); i < parent->count; i++) {
      const Expr *child = parent->args[i];
      bool is_nested = is_reduction(parent) && nest_of(d->arena, parent).indices.count > 1;
      bool is_broadcast = child->uses != around && type_is_float(child->type) &&
                          without_rounding(child)->op != OP_READ &&
                          traits_of(d, child) & HAS_REDUCTION;
      if (!is_nested && (is_reduction(child) || is_mean(d->ir, child) || is_broadcast ||
                         is_test_of_a_total(child)))
        map_put(to_name, child, child);
    }
  }
}

void write_normal_form(Derivation *d) {
  const Kernel *kernel = imported(d);
  d->forward = start_writing(d, kernel);
  FOR_EACH (tensor, kernel->tensors) {
    if ((*tensor)->kind == TENSOR_INPUT) {
      PUSH(d->arena, d->forward.kernel->tensors, *tensor);
      continue;
    }
    choose_lets(d, &d->forward.to_name, *tensor);
    copy_statement(&d->forward, *tensor);
  }
  finish_writing(&d->forward);
}
