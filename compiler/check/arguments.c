// A call's arguments and targets, matched to the callee's parameters, and the types that they give.
#include "compiler/check/kernel_call.h"

static bool refuse_at(const KernelCall *call, const Node *node, const char *message,
                      const char *hint) {
  report_at(call->checker, node->span, message, hint);
  return false;
}

static bool names_a_parameter(const Checker *checker, const Node *name) {
  for (const ParameterSyntax *it = checker->syntax->parameters; it; it = it->next)
    if (it->name->name == name->name) return true;
  return false;
}

// A value that reads a tensor gets a let, so that it is what it was before the call.
static const Expr *before_the_call(Checker *checker, const char *name, const Node *node,
                                   const Expr *value) {
  ExprList nodes = walk(checker->arena, value);
  count_steps(checker, nodes.count, node->span);
  bool reads = false;
  FOR_EACH (part, nodes) reads = reads || (*part)->op == OP_READ;
  if (!reads) return value;
  Tensor let = {.kind = TENSOR_LET,
                .name = name,
                .span = node->span,
                .parameter = -1,
                .type = value->type,
                .value = value};
  return ir_read(checker->ir, add_tensor(checker, let), NULL);
}

// A constant let, or a scalar, as a tensor of rank 0.
static NameBinding *as_tensor(Checker *checker, const NameBinding *value) {
  const Expr *expr = settle_type(checker, value->operand).expr;
  NameBinding *binding = NEW(checker->arena, NameBinding);
  *binding = (NameBinding){.kind = BINDING_TENSOR, .name = value->name};
  binding->tensor = add_tensor(checker, (Tensor){.kind = TENSOR_LET,
                                                 .name = name_of(checker, value->name),
                                                 .span = value->name->span,
                                                 .parameter = -1,
                                                 .type = expr->type,
                                                 .value = expr});
  return binding;
}

static bool read_tensor(KernelCall *call, const Parameter *parameter, CallArgument *argument) {
  Checker *checker = call->checker;
  const Node *node = argument->node;
  bool is_named = node->kind == NODE_NAME || node->kind == NODE_READ;
  NameBinding *binding = is_named ? use_binding(checker, node) : NULL;
  if (binding && (binding->kind == BINDING_FAULTY || binding->kind == BINDING_MISSING))
    return false;
  if (binding && binding->kind == BINDING_VALUE && parameter->role == ROLE_INPUT)
    binding = as_tensor(checker, binding);
  if (!binding || binding->kind != BINDING_TENSOR)
    return refuse_at(
        call, node,
        FORMAT(checker, "'%s' takes a tensor for '%s'", call->callee->name, parameter->name),
        "give a tensor's name or a slice such as w[layer]; name an expression with 'let'");
  if (binding->undefined) {
    report_undefined(checker, node, binding);
    return false;
  }
  if (parameter->role == ROLE_INOUT && !is_writable(checker, binding)) {
    report_unwritable(checker, node, binding);
    return false;
  }
  if (node_count(node_children(node)) > binding->tensor->rank)
    return check_rank(checker, node, binding);
  for (const Node *subscript = node_children(node); subscript; subscript = subscript->next) {
    const Expr *place =
        require_integer(checker, check_expression(checker, subscript), "a subscript");
    if (!place) return false;
    PUSH(checker->arena, argument->leading, before_the_call(checker, "slice", subscript, place));
  }
  argument->tensor = binding;
  argument->shape =
      list_slice(shape_of(binding->tensor), argument->leading.count, binding->tensor->rank);
  return true;
}

// This comes first, since a target's indices would be unknown names in the arguments.
static bool has_whole_targets(KernelCall *call) {
  for (const Node *target = call->statement->target; target; target = target->next)
    if (node_children(target))
      return refuse_at(
          call, target, "a kernel's result goes to a whole tensor, which takes no subscripts",
          FORMAT(call->checker,
                 "name it first, as in 'let result = %s(...)', and then read its elements",
                 call->callee->name));
  return true;
}

static bool read_target(KernelCall *call, CallArgument *argument) {
  Checker *checker = call->checker;
  if (call->statement->kind == STATEMENT_LET) return true;
  argument->tensor = find_writable(checker, argument->node);
  if (argument->tensor) argument->shape = shape_of(argument->tensor->tensor);
  return argument->tensor;
}

static bool read_type(KernelCall *call, const Node *named, int variable) {
  Checker *checker = call->checker;
  const Node *node = named->first;
  const NameBinding *binding = node->kind == NODE_NAME ? find_binding(checker, node->name) : NULL;
  Type type = node->kind == NODE_NAME ? type_named(name_of(checker, node)) : TYPE_COUNT;
  if (binding && binding->kind == BINDING_TYPE)
    type = variable_type(checker, binding->type_variable);
  call->types[variable] = type;
  return type < TYPE_COUNT ||
         refuse_at(call, node,
                   FORMAT(checker, "'%s' takes a type, such as f16", name_of(checker, named)),
                   node->kind == NODE_NAME ? suggest_type(checker, name_of(checker, node)) : NULL);
}

static bool read_named(KernelCall *call, const Node *named) {
  Checker *checker = call->checker;
  if (named->kind != NODE_NAMED) return refuse_at(call, named, "arguments by name come last", NULL);
  const char *name = name_of(checker, named), *callee = call->callee->name;
  const NameBinding *own = table_get(call->names, (uint32_t)named->name);
  if (!own || (own->kind != BINDING_SIZE && own->kind != BINDING_TYPE))
    return refuse_at(call, named,
                     FORMAT(checker, "'%s' has no size or type variable '%s'", callee, name),
                     own ? "tensors and scalars are given in order, with no name" : NULL);
  if (own->name->kind == NODE_NAMED)
    return refuse_at(call, named, FORMAT(checker, "'%s' works out '%s' itself", callee, name),
                     NULL);
  bool is_type = own->kind == BINDING_TYPE;
  int number = is_type ? own->type_variable : own->operand.expr->as.number;
  if (is_type ? call->types[number] < TYPE_COUNT : call->sizes[number] != NULL)
    return refuse_at(call, named, FORMAT(checker, "'%s' is given twice", name), NULL);
  if (is_type) return read_type(call, named, number);
  call->sizes[number] =
      require_size(checker, check_expression(checker, named->first), FORMAT(checker, "'%s'", name));
  return call->sizes[number];
}

static bool counts_agree(KernelCall *call, const Node *first_named) {
  Checker *checker = call->checker;
  const Node *node = call->statement->value;
  int outputs = 0, targets = node_count(call->statement->target);
  FOR_EACH (parameter, call->callee->parameters) outputs += parameter->role == ROLE_OUTPUT;
  int inputs = call->callee->parameters.count - outputs,
      given = node_count(node->first) - node_count(first_named);
  if (given == inputs && targets == outputs) return true;
  const char *name = call->callee->name;
  report_error(
      checker,
      (Diagnostic){
          .span = node->span,
          .message = given != inputs ? FORMAT(checker, "'%s' takes %s, but has %d here", name,
                                              count_phrase(checker, inputs, "argument"), given)
                                     : FORMAT(checker, "'%s' has %s, but this call has %s", name,
                                              count_phrase(checker, outputs, "output"),
                                              count_phrase(checker, targets, "target")),
          .note_span = checker->file->kernels.items[checker->file->names.items[node->name].kernel]
                           .name->span,
          .note = FORMAT(checker, "'%s' is defined here", name)});
  return false;
}

static bool read_parameters(KernelCall *call) {
  if (!has_whole_targets(call)) return false;
  const Node *input = call->statement->value->first, *target = call->statement->target;
  bool sound = true;
  CallArgument *argument = call->arguments;
  FOR_EACH (parameter, call->callee->parameters) {
    const Node **next = parameter->role == ROLE_OUTPUT ? &target : &input;
    argument->node = *next;
    *next = argument->node->next;
    if (parameter->role == ROLE_SCALAR) {
      argument->scalar = check_expression(call->checker, argument->node);
      sound = sound && argument->scalar.kind;
    } else {
      sound = (parameter->role == ROLE_OUTPUT ? read_target(call, argument)
                                              : read_tensor(call, parameter, argument)) &&
              sound;
    }
    argument++;
  }
  return sound;
}

// An inout shares its tensor with nothing, and a target with no other target.
static bool are_apart(KernelCall *call) {
  const Parameter *parameters = call->callee->parameters.items;
  for (int p = 0; p < call->callee->parameters.count; p++)
    for (int q = 0; q < p; q++) {
      const CallArgument *later = &call->arguments[p];
      bool is_inout = parameters[p].role == ROLE_INOUT || parameters[q].role == ROLE_INOUT;
      if (later->tensor && later->tensor == call->arguments[q].tensor &&
          (is_inout || parameters[q].role == ROLE_OUTPUT))
        return refuse_at(
            call, later->node,
            FORMAT(call->checker,
                   "this call writes '%s', so it cannot be given for both '%s' and '%s'",
                   name_of(call->checker, later->node), parameters[q].name, parameters[p].name),
            is_inout ? "copy what is only read into a let first" : NULL);
    }
  return true;
}

static bool find_types(KernelCall *call) {
  const CallArgument *argument = call->arguments;
  FOR_EACH (parameter, call->callee->parameters) {
    int variable = parameter->type_variable;
    if (variable >= 0 && call->types[variable] == TYPE_COUNT && argument->tensor &&
        parameter->role != ROLE_OUTPUT)
      call->types[variable] = argument->tensor->tensor->type;
    argument++;
  }
  for (int v = 0; v < call->callee->type_variables.count; v++) {
    const char *name = call->callee->type_variables.items[v];
    if (call->types[v] == TYPE_COUNT)
      return refuse_at(call, call->statement->value,
                       FORMAT(call->checker,
                              "type variable '%s' is not given, and no input tensor decides it",
                              name),
                       FORMAT(call->checker, "add '%s = f32' after the arguments", name));
  }
  return true;
}

static bool suits_type(KernelCall *call, const Parameter *parameter, CallArgument *argument) {
  Checker *checker = call->checker;
  Tensor wanted = {
      .name = parameter->name, .parameter = 0, .type = parameter_type(call, parameter)};
  if (parameter->role == ROLE_SCALAR) {
    if (!may_store(checker, argument->scalar, &wanted)) return false;
    const Expr *value = convert_to(checker, argument->scalar, wanted.type);
    argument->scalar = typed(before_the_call(checker, parameter->name, argument->node, value));
    return true;
  }
  const Tensor *given = argument->tensor ? argument->tensor->tensor : NULL;
  if (!given || given->type == wanted.type || checker->guesses_types) return true;
  Span span = argument->node->span;
  if (parameter->role != ROLE_OUTPUT && names_a_parameter(checker, argument->node)) {
    report_type(checker, span,
                FORMAT(checker, "'%s' takes %s for '%s', but '%s' is %s", call->callee->name,
                       type_info[wanted.type].name, parameter->name,
                       name_of(checker, argument->node), type_info[given->type].name),
                "a parameter is never cast for a call, but a let is");
    return false;
  }
  CheckedOperand goes_in = {OPERAND_TYPED, type_info[given->type].computed, .span = span};
  CheckedOperand comes_out = {OPERAND_TYPED, type_info[wanted.type].computed, .span = span};
  return (parameter->role == ROLE_OUTPUT || may_store(checker, goes_in, &wanted)) &&
         (parameter->role == ROLE_INPUT || may_store(checker, comes_out, given));
}

bool match_arguments(KernelCall *call) {
  const Node *named = call->statement->value->first;
  while (named && named->kind != NODE_NAMED) named = named->next;
  bool sound = true;
  for (const Node *node = named; node && sound; node = node->next) sound = read_named(call, node);
  if (!sound || !counts_agree(call, named) || !read_parameters(call) || !are_apart(call) ||
      !find_types(call))
    return false;
  for (int p = 0; p < call->callee->parameters.count; p++)
    sound = suits_type(call, &call->callee->parameters.items[p], &call->arguments[p]) && sound;
  return sound;
}
