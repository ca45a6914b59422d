// A tensor whose `...` axes do not lie evenly in memory comes with several dimensions in their
// place. The kernel's statements still see one.
#include "compiler/check/checker.h"

static ExprList extents_of(Checker *checker, const Runs *runs, const Expr *product) {
  ExprList extents = {0};
  int64_t inner = 1;
  for (int i = 1; i < runs->count; i++) inner *= runs->extents[i];
  PUSH(checker->arena, extents,
       ir_op(checker->ir, OP_FLOOR_DIVIDE, product, ir_integer(checker->ir, inner)));
  for (int i = 1; i < runs->count; i++)
    PUSH(checker->arena, extents, ir_integer(checker->ir, runs->extents[i]));
  return extents;
}

// An input or inout is reached through an alias. An output is a let, until it is copied at the end.
static Alias *part_parameter(Checker *checker, Parameter *parameter, NameBinding *binding,
                             const Runs *runs) {
  Alias *alias = NEW(checker->arena, Alias);
  *alias = (Alias){.whole = arena_copy(checker->arena, binding, sizeof *binding),
                   .dimension = parameter->axes,
                   .axes = extents_of(checker, runs, parameter->shape[parameter->axes])};
  Tensor *whole = (Tensor *)binding->tensor;
  binding->tensor = stand_in(checker, whole->name, whole->span, whole->type, shape_of(whole));
  if (parameter->role != ROLE_OUTPUT) binding->alias = alias;
  ExprList shape = shape_with_axes(checker, whole, alias->dimension, alias->axes);
  whole->rank = parameter->rank = shape.count;
  whole->shape = parameter->shape = shape.items;
  parameter->axes = -1;
  return alias;
}

static void store_output(Checker *checker, const Tensor *joined, const Alias *alias) {
  if (joined->kind == TENSOR_DEFINED) ((Tensor *)joined)->kind = TENSOR_LET;
  ExprList indices = bind_whole_shape(checker, alias->whole->tensor);
  write_tensor(checker, alias->whole, NULL,
               read_joined(checker, joined, alias->dimension, alias->axes, indices, joined->span),
               joined->span);
  checker->levels = 0;
}

void check_statements_in_runs(Checker *checker, const Runs *runs) {
  Parameter *parameters = checker->kernel->parameters.items;
  int count = checker->kernel->parameters.count;
  Alias **aliases = NEW_ARRAY(checker->arena, Alias *, count);
  const ParameterSyntax *syntax = checker->syntax->parameters;
  for (int p = 0; p < count; p++, syntax = syntax->next)
    if (runs[p].count > 1)
      aliases[p] = part_parameter(checker, &parameters[p],
                                  find_binding(checker, syntax->name->name), &runs[p]);
  check_statements(checker);
  for (int p = 0; p < count && !checker->reports; p++) {
    if (!aliases[p] || !parameters[p].result) continue;
    if (parameters[p].role == ROLE_OUTPUT) store_output(checker, parameters[p].result, aliases[p]);
    parameters[p].result = aliases[p]->whole->tensor;
  }
}
