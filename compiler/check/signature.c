// A kernel's type variables, sizes and parameters.
#include "compiler/check/checker.h"

const Tensor *add_tensor(Checker *checker, Tensor tensor) {
  tensor.number = checker->kernel->tensors.count;
  tensor.loop = checker->loop;
  const Tensor *kept = arena_copy(checker->arena, &tensor, sizeof tensor);
  PUSH(checker->arena, checker->kernel->tensors, kept);
  return kept;
}

NameBinding *declare_size(Checker *checker, const Node *name) {
  Kernel *kernel = checker->kernel;
  NameBinding *binding = declare_name(checker, name, BINDING_SIZE);
  const Expr *size = ir_leaf(checker->ir, OP_SIZE, TYPE_I64, kernel->sizes.count);
  binding->operand = (CheckedOperand){OPERAND_SIZED, TYPE_I64, .expr = size};
  PUSH(checker->arena, kernel->sizes, name_of(checker, name));
  return binding;
}

static bool is_used_as_type(const KernelSyntax *syntax, const Node *name) {
  for (const ParameterSyntax *parameter = syntax->parameters; parameter;
       parameter = parameter->next)
    if (parameter->type->name == name->name) return true;
  return false;
}

static bool is_bracketed(const KernelSyntax *syntax, const Node *name) {
  const Node *declared = syntax->declared;
  while (declared && declared != name) declared = declared->next;
  return declared;
}

static void declare_bracketed_names(Checker *checker) {
  for (const Node *name = checker->syntax->declared; name; name = name->next) {
    if (!is_used_as_type(checker->syntax, name)) {
      if (name->kind != NODE_NAMED) declare_size(checker, name);
      continue;
    }
    if (name->kind == NODE_NAMED)
      report_at(checker, name->span, "a type variable has no default",
                "it takes the type of its first input tensor, unless the caller gives one");
    NameBinding *binding = declare_name(checker, name, BINDING_TYPE);
    if (binding->kind != BINDING_TYPE) continue;
    binding->type_variable = checker->kernel->type_variables.count;
    PUSH(checker->arena, checker->kernel->type_variables, name_of(checker, name));
  }
}

static void declare_derived_size(Checker *checker, const Node *named) {
  const char *name = name_of(checker, named);
  checker->in_shape = true;
  const Expr *size =
      require_size(checker, check_expression(checker, named->first), FORMAT(checker, "'%s'", name));
  checker->in_shape = false;
  const NameBinding *used = find_binding(checker, named->name);
  if (used && used->kind == BINDING_SIZE && !is_bracketed(checker->syntax, used->name)) {
    report_at(checker, used->name->span,
              FORMAT(checker, "'%s' is used before it is worked out", name),
              "a derived size may use only those that stand before it");
    return;
  }
  NameBinding *binding = declare_name(checker, named, size ? BINDING_SIZE : BINDING_FAULTY);
  binding->operand = (CheckedOperand){OPERAND_SIZED, TYPE_I64, .expr = size};
  if (size)
    require_of_sizes(checker,
                     (Requirement){size, NULL, named->span, FORMAT(checker, "size '%s'", name)});
}

static bool check_type(Checker *checker, const Node *type, Parameter *parameter) {
  const NameBinding *binding = find_binding(checker, type->name);
  const char *name = name_of(checker, type);
  parameter->type_variable = binding && binding->kind == BINDING_TYPE ? binding->type_variable : -1;
  parameter->type = parameter->type_variable < 0 ? type_named(name)
                                                 : variable_type(checker, parameter->type_variable);
  if (parameter->type == TYPE_F64) checker->default_float = TYPE_F64;
  if (parameter->type == TYPE_COUNT && !(binding && binding->kind == BINDING_FAULTY))
    report_at(checker, name_span(checker, type), FORMAT(checker, "unknown type '%s'", name),
              suggest_type(checker, name));
  return parameter->type != TYPE_COUNT;
}

static const Expr *check_dimension(Checker *checker, const Node *node, const char *owner) {
  const Expr *size = require_size(checker, check_expression(checker, node), "a dimension");
  if (!size || !is_constant(size) || size->as.value.integer >= 0) return size;
  report_at(checker, node->span, FORMAT(checker, "a dimension of '%s' is negative", owner),
            "for a size that the caller decides, write a name, such as N");
  return NULL;
}

static const Expr *check_axes(Checker *checker, const Node *node, Parameter *parameter,
                              int dimension) {
  const Expr *size = check_dimension(checker, node->first, parameter->name);
  const NameBinding *binding = find_binding(checker, node->first->name);
  if (!size) return NULL;
  if (parameter->axes < 0 && binding->name->kind != NODE_NAMED) {
    parameter->axes = dimension;
    return size;
  }
  report_at(checker, node->span,
            parameter->axes < 0
                ? "a derived size is one axis, and takes no '...'"
                : FORMAT(checker,
                         "'%s' has a second '...', so its axes could be parted in many ways",
                         parameter->name),
            NULL);
  return NULL;
}

static bool check_shape(Checker *checker, const Node *type, Parameter *parameter) {
  parameter->rank = node_count(node_children(type));
  if (parameter->rank > MAX_RANK)
    report_limit(checker, type->span, "this rank is higher", MAX_RANK);
  const Expr **shape = NEW_ARRAY(checker->arena, const Expr *, parameter->rank);
  parameter->shape = shape;
  bool sound = true;
  checker->in_shape = true;
  for (const Node *node = node_children(type); node; node = node->next, shape++) {
    *shape = node->kind == NODE_AXES
                 ? check_axes(checker, node, parameter, (int)(shape - parameter->shape))
                 : check_dimension(checker, node, parameter->name);
    sound = sound && *shape;
  }
  checker->in_shape = false;
  return sound;
}

static Role role_of(Checker *checker, const ParameterSyntax *syntax) {
  if (syntax->output && syntax->inout)
    report_at(checker, syntax->span, "an output cannot be 'inout'",
              "an 'inout' parameter stands among the inputs");
  if (syntax->inout) return ROLE_INOUT;
  if (syntax->output) return ROLE_OUTPUT;
  return syntax->type->kind == NODE_READ ? ROLE_INPUT : ROLE_SCALAR;
}

static void bind_parameter(Checker *checker, NameBinding *binding, const Parameter *parameter) {
  int number = checker->kernel->parameters.count;
  if (parameter->role == ROLE_SCALAR) {
    Type computed = type_info[parameter->type].computed;
    binding->operand = typed(ir_leaf(checker->ir, OP_SCALAR, computed, number));
    return;
  }
  Tensor tensor = {.kind = TENSOR_INPUT,
                   .name = parameter->name,
                   .span = parameter->span,
                   .parameter = number,
                   .type = parameter->type,
                   .rank = parameter->rank,
                   .shape = parameter->shape};
  binding->kind = BINDING_TENSOR;
  binding->undefined = parameter->role == ROLE_OUTPUT;
  // Until its statement, an output's tensor only gives its type and shape.
  binding->tensor = binding->undefined ? arena_copy(checker->arena, &tensor, sizeof tensor)
                                       : add_tensor(checker, tensor);
}

static void check_parameter(Checker *checker, const ParameterSyntax *syntax) {
  Parameter parameter = {.name = name_of(checker, syntax->name),
                         .span = syntax->span,
                         .role = role_of(checker, syntax),
                         .axes = -1};
  bool sound = check_type(checker, syntax->type, &parameter);
  sound = check_shape(checker, syntax->type, &parameter) && sound;
  NameBinding *binding =
      declare_name(checker, syntax->name, sound ? BINDING_VALUE : BINDING_FAULTY);
  if (binding->kind != BINDING_FAULTY) bind_parameter(checker, binding, &parameter);
  PUSH(checker->arena, checker->kernel->parameters, parameter);
}

void check_parameters(Checker *checker) {
  const KernelSyntax *syntax = checker->syntax;
  int count = 0;
  bool writes = false;
  for (const ParameterSyntax *parameter = syntax->parameters; parameter;
       parameter = parameter->next) {
    if (++count > MAX_PARAMETERS)
      report_limit(checker, parameter->span, "the kernel has more parameters", MAX_PARAMETERS);
    writes = writes || parameter->inout || parameter->output;
  }
  if (!writes)
    report_at(checker, syntax->name->span,
              FORMAT(checker, "kernel '%s' has no output", checker->kernel->name),
              "add one, as in '-> (y: f32[N])', or mark an input 'inout'");
  declare_bracketed_names(checker);
  for (const Node *name = syntax->declared; name; name = name->next)
    if (name->kind == NODE_NAMED && !is_used_as_type(syntax, name))
      declare_derived_size(checker, name);
  for (const ParameterSyntax *parameter = syntax->parameters; parameter;
       parameter = parameter->next)
    check_parameter(checker, parameter);
}
