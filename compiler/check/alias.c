// Aliases. A callee's parameter may stand for a slice of its caller's tensor, or have one dimension
// for several axes. Its reads and writes go straight to that tensor, so nothing is copied.
#include "compiler/check/checker.h"

const Expr *multiply_extents(Checker *checker, ExprList extents) {
  const Expr *product = extents.count ? extents.items[0] : ir_integer(checker->ir, 1);
  for (int i = 1; i < extents.count; i++)
    product = ir_op(checker->ir, OP_MULTIPLY, product, extents.items[i]);
  return product;
}

// The first is no remainder, so a place outside the axes stays outside them.
static void add_axis_places(Checker *checker, ExprList *places, const Expr *place, ExprList axes) {
  for (int i = 0; i < axes.count; i++) {
    const Expr *own = place;
    if (i + 1 < axes.count)
      own = ir_op(checker->ir, OP_FLOOR_DIVIDE, own,
                  multiply_extents(checker, list_slice(axes, i + 1, axes.count)));
    PUSH(checker->arena, *places, i ? ir_op(checker->ir, OP_MODULO, own, axes.items[i]) : own);
  }
}

// Moves `places` to the tensor that the binding stands for, and gives that tensor's own binding.
static NameBinding *follow_aliases(Checker *checker, NameBinding *binding,
                                   const Expr *const **places) {
  for (; binding->alias; binding = binding->alias->whole) {
    const Alias *alias = binding->alias;
    ExprList moved = {0};
    count_steps(checker, MAX_RANK, binding->name->span);
    FOR_EACH (place, alias->leading) PUSH(checker->arena, moved, *place);
    for (int d = 0; d < binding->tensor->rank; d++)
      if (d == alias->dimension)
        add_axis_places(checker, &moved, (*places)[d], alias->axes);
      else
        PUSH(checker->arena, moved, (*places)[d]);
    *places = moved.items;
  }
  return binding;
}

NameBinding *unaliased(NameBinding *binding) {
  while (binding && binding->alias) binding = binding->alias->whole;
  return binding;
}

const Expr *read_element(Checker *checker, NameBinding *binding, const Expr *const *places,
                         Span span) {
  const Tensor *tensor = follow_aliases(checker, binding, &places)->tensor;
  return count_operation(checker, ir_locate(ir_read(checker->ir, tensor, places), span), span);
}

static bool joins_axes(const NameBinding *binding) {
  for (; binding->alias; binding = binding->alias->whole)
    if (binding->alias->axes.count > 1) return true;
  return false;
}

static bool covers(const Tensor *version, const Tensor *whole) {
  bool same = version->kind == TENSOR_DEFINED && version->rank == whole->rank;
  for (int d = 0; same && d < whole->rank; d++) same = version->shape[d] == whole->shape[d];
  return same;
}

void add_version(Checker *checker, NameBinding *target, Tensor version) {
  if (!target->alias) {
    target->tensor = add_tensor(checker, version);
    return;
  }
  bool updates = version.kind == TENSOR_UPDATED;
  const Expr *const *places = updates ? version.subscripts : version.indices.items;
  NameBinding *whole = follow_aliases(checker, target, &places);
  Tensor tensor = next_version(checker, whole->tensor, TENSOR_DEFINED, version.span);
  tensor.value = version.value;
  if (!covers(&version, whole->tensor)) {
    tensor.kind = TENSOR_UPDATED;
    tensor.previous = whole->tensor;
    tensor.update = version.update;
    tensor.subscripts = places;
    tensor.condition = updates ? version.condition : ir_bool(checker->ir, true);
    tensor.is_slice = (!updates || version.is_slice) && !joins_axes(target);
  }
  whole->tensor = add_tensor(checker, tensor);
}

// ---- Whole tensors, where an alias will not do

const Tensor *stand_in(Checker *checker, const char *name, Span span, Type type, ExprList shape) {
  Tensor tensor = {.kind = TENSOR_INPUT,
                   .name = name,
                   .span = span,
                   .parameter = -1,
                   .type = type,
                   .rank = shape.count,
                   .shape = shape.items,
                   .loop = checker->loop};
  return arena_copy(checker->arena, &tensor, sizeof tensor);
}

ExprList bind_whole_shape(Checker *checker, const Tensor *tensor) {
  for (int d = 0; d < tensor->rank; d++)
    checker->indices[d] =
        ir_index(checker->ir, d, ir_integer(checker->ir, 0), tensor->shape[d], NULL);
  checker->levels = tensor->rank;
  return (ExprList){checker->indices, tensor->rank, tensor->rank};
}

const Expr *read_joined(Checker *checker, const Tensor *joined, int dimension, ExprList axes,
                        ExprList indices, Span span) {
  const Expr *places[MAX_RANK], **index = indices.items;
  for (int d = 0; d < joined->rank; d++) {
    places[d] = d != dimension || axes.count ? *index++ : ir_integer(checker->ir, 0);
    for (int i = 1; d == dimension && i < axes.count; i++)
      places[d] = ir_op(checker->ir, OP_ADD,
                        ir_op(checker->ir, OP_MULTIPLY, places[d], axes.items[i]), *index++);
  }
  return count_operation(checker, ir_locate(ir_read(checker->ir, joined, places), span), span);
}

ExprList shape_with_axes(Checker *checker, const Tensor *joined, int dimension, ExprList axes) {
  ExprList shape = {0};
  for (int d = 0; d < joined->rank; d++) {
    if (d != dimension) PUSH(checker->arena, shape, joined->shape[d]);
    for (int i = 0; d == dimension && i < axes.count; i++)
      PUSH(checker->arena, shape, axes.items[i]);
  }
  return shape;
}
