#include "compiler/transform/copy.h"

Copier start_copying(Ir *ir, const Kernel *old) {
  Kernel *kernel = COPY_ARRAY(ir->arena, old, 1);
  kernel->tensors = (__typeof__(kernel->tensors)){0};
  kernel->parameters.items = COPY_ARRAY(ir->arena, old->parameters.items, old->parameters.count);
  return (Copier){ir, old, kernel, NEW_ARRAY(ir->arena, const Tensor *, old->tensors.count),
                  .counters.arena = ir->arena};
}

const Expr *copy_plainly(Copier *copier, ExprMap *done, const Expr *root) {
  if (!root) return NULL;
  ExprList nodes = walk(copier->ir->arena, root);
  FOR_EACH (node, nodes) {
    const Expr *expr = *node;
    if (map_get(done, expr)) continue;
    const Expr **args = NEW_ARRAY(copier->ir->arena, const Expr *, expr->count);
    for (int i = 0; i < expr->count; i++) {
      args[i] = map_get(done, expr->args[i]);
      if (!args[i]) args[i] = copy_plainly(copier, done, expr->args[i]); // an index, or its bound
    }
    Payload as = expr->as;
    if (expr->op == OP_READ) as.tensor = copier->versions[as.tensor->number];
    const Expr *copy = expr->op == OP_COUNTER
                           ? map_get(&copier->counters, expr)
                           : ir_node(copier->ir, expr->op, expr->type, as, expr->count, args);
    map_put(done, expr, ir_locate(ir_name(copy, expr->name), expr->span));
  }
  return map_get(done, root);
}

static const Expr **copy_each(Copier *copier, ExprMap *done, const Expr *const *exprs, int count) {
  const Expr **copies = NEW_ARRAY(copier->ir->arena, const Expr *, count);
  for (int i = 0; i < count; i++) copies[i] = copy_plainly(copier, done, exprs[i]);
  return copies;
}

Tensor *copy_version(Copier *copier, const Tensor *old, const Tensor *previous) {
  Tensor *tensor = arena_copy(copier->ir->arena, old, sizeof *old);
  tensor->number = copier->kernel->tensors.count;
  tensor->loop = copier->loop;
  tensor->previous = previous;
  PUSH(copier->ir->arena, copier->kernel->tensors, tensor);
  copier->versions[old->number] = tensor;
  return tensor;
}

void copy_tensor(Copier *copier, ExprMap *done, const Tensor *old) {
  Tensor *tensor = copy_version(copier, old, version_of(copier, old->previous));
  tensor->indices.items = copy_each(copier, done, old->indices.items, old->indices.count);
  tensor->indices.capacity = old->indices.count;
  tensor->value = copy_plainly(copier, done, old->value);
  tensor->condition = copy_plainly(copier, done, old->condition);
  if (old->subscripts) tensor->subscripts = copy_each(copier, done, old->subscripts, old->rank);
}

const Kernel *finish_copying(Copier *copier) {
  FOR_EACH (parameter, copier->kernel->parameters)
    parameter->result = version_of(copier, parameter->result);
  return copier->kernel;
}

const Tensor *add_let(Copier *copier, const Tensor *reader, const char *name, ExprList indices,
                      const Expr *value) {
  Arena *arena = copier->ir->arena;
  ExprList shape = {0};
  FOR_EACH (index, indices) PUSH(arena, shape, index_end(*index));
  Tensor *let = NEW(arena, Tensor);
  *let = (Tensor){TENSOR_LET,
                  copier->kernel->tensors.count,
                  name,
                  reader->span,
                  .parameter = -1,
                  .type = value->type,
                  .rank = indices.count,
                  .shape = shape.items,
                  .indices = indices,
                  .value = value};
  PUSH(arena, copier->kernel->tensors, let);
  return let;
}

const Kernel *copy_with_lets(Ir *ir, const Kernel *kernel, const ExprList *nodes, Naming *name) {
  int count = 0;
  for (int i = 0; i < kernel->tensors.count; i++) count += nodes[i].count;
  if (!count) return NULL;
  Copier copier = start_copying(ir, kernel);
  FOR_EACH (tensor, kernel->tensors) {
    ExprMap done = {.arena = ir->arena};
    FOR_EACH (node, nodes[(*tensor)->number]) map_put(&done, *node, name(&copier, *tensor, *node));
    copy_tensor(&copier, &done, *tensor);
  }
  return finish_copying(&copier);
}
