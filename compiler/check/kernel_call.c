// A statement that calls a kernel. The callee's statements are checked in its place, among their
// own names, and add their tensors to the caller's. So no later pass knows of calls.
#include "compiler/check/kernel_call.h"

// A call takes memory, which this makes the limit on steps bound too.
enum { STEPS_PER_CALL = 1024, STEPS_PER_PARAMETER = 256 };

static bool is_tensor_argument(const Checker *checker, const Node *node) {
  const NameBinding *binding =
      node->kind == NODE_NAME || node->kind == NODE_READ ? find_binding(checker, node->name) : NULL;
  return binding && binding->kind == BINDING_TENSOR &&
         binding->tensor->rank > node_count(node_children(node));
}

bool calls_kernel(Checker *checker, const StatementSyntax *statement) {
  const Node *call = statement->value;
  if (!statement->target || statement->target->next) return true;
  if (call->kind != NODE_CALL || checker->file->names.items[call->name].kernel < 0 ||
      statement->binders ||
      (statement->kind != STATEMENT_LET && statement->kind != STATEMENT_ASSIGN))
    return false;
  for (const Node *argument = call->first; argument; argument = argument->next)
    if (argument->kind == NODE_NAMED || is_tensor_argument(checker, argument)) return true;
  return !callee_named(checker, call).kind;
}

// What a kernel's statements are checked among.
typedef struct {
  const KernelSyntax *syntax;
  const Type *types;
  Type default_float;
  Table bindings, expansions;
  NameBinding *innermost;
} KernelNames;

// Gives those that it replaces.
static KernelNames change_names(Checker *checker, KernelNames names) {
  KernelNames old = {checker->syntax,   checker->types,      checker->default_float,
                     checker->bindings, checker->expansions, checker->innermost};
  checker->syntax = names.syntax;
  checker->types = names.types;
  checker->default_float = names.default_float;
  checker->bindings = names.bindings;
  checker->expansions = names.expansions;
  checker->innermost = names.innermost;
  return old;
}

static const KernelSyntax *find_kernel(Checker *checker, const Node *call) {
  if (call->kind != NODE_CALL) {
    report_at(checker, call->span, "only a call of a kernel gives several results",
              "give each target a statement of its own");
    return NULL;
  }
  const char *name = name_of(checker, call);
  int number = checker->file->names.items[call->name].kernel;
  if (number < 0) {
    report_at(checker, name_span(checker, call), FORMAT(checker, "unknown kernel '%s'", name),
              suggest_kernel(checker, call));
    return NULL;
  }
  const KernelSyntax *syntax = &checker->file->kernels.items[number];
  bool recurses = syntax->span.start == checker->kernel->span.start;
  FOR_EACH (open, checker->kernel_calls) recurses = recurses || (*open)->name == call->name;
  if (recurses) {
    report_at(checker, call->span, FORMAT(checker, "'%s' calls itself", name),
              "a kernel may not recurse: repeat its statements with a loop");
    return NULL;
  }
  if (checker->kernel_calls.count == MAX_NESTING)
    report_limit(checker, call->span, "kernels call each other deeper", MAX_NESTING);
  return syntax;
}

// Declares the callee's own sizes and parameters in `names`. False if they are at fault.
static bool read_signature(KernelCall *call, KernelNames *names) {
  Checker *checker = call->checker;
  Kernel *caller = checker->kernel, *callee = NEW(checker->arena, Kernel);
  ExprMap required = checker->required;
  int reports = checker->reports;
  KernelNames outer = change_names(checker, *names);
  callee->name = name_of(checker, names->syntax->name);
  call->callee = checker->kernel = callee;
  checker->required = (ExprMap){.arena = checker->arena};
  check_parameters(checker);
  checker->kernel = caller;
  checker->required = required;
  *names = change_names(checker, outer);

  int count = callee->parameters.count;
  count_steps(checker,
              STEPS_PER_CALL + (int64_t)STEPS_PER_PARAMETER * (count + callee->sizes.count),
              call->statement->span);
  call->names = &names->bindings;
  call->arguments = NEW_ARRAY(checker->arena, CallArgument, count);
  const ParameterSyntax *parameter = names->syntax->parameters;
  for (int p = 0; p < count; p++, parameter = parameter->next)
    call->arguments[p].declared = table_get(call->names, (uint32_t)parameter->name->name);
  names->types = call->types = NEW_ARRAY(checker->arena, Type, callee->type_variables.count);
  for (int v = 0; v < callee->type_variables.count; v++) call->types[v] = TYPE_COUNT;
  call->sizes = NEW_ARRAY(checker->arena, const Expr *, callee->sizes.count);
  call->axes = NEW_ARRAY(checker->arena, GivenAxes, callee->sizes.count);
  return checker->reports == reports;
}

// ---- Passing tensors in and out

// The callee's dimensions, each spelled as the argument's is if the two are equal for all sizes.
// False if some dimension is not.
static bool share_shape(const KernelCall *call, const CallArgument *argument, ExprList shape) {
  bool same = argument->tensor && argument->shape.count == shape.count;
  for (int d = 0; same && d < shape.count; d++) {
    same = sizes_equal(&call->checker->polynomials, shape.items[d], argument->shape.items[d]);
    if (same) shape.items[d] = argument->shape.items[d];
  }
  return same;
}

static Alias *alias_of(const KernelCall *call, const Parameter *parameter,
                       const CallArgument *argument) {
  Alias alias = {argument->tensor, argument->leading, parameter->axes,
                 parameter_axes(call, parameter)};
  return arena_copy(call->checker->arena, &alias, sizeof alias);
}

// An alias has its tensor's type. It could not check the subscript of a dimension with no axis.
static bool needs_a_copy(const KernelCall *call, const Parameter *parameter,
                         const CallArgument *argument) {
  return argument->tensor->tensor->type != parameter_type(call, parameter) ||
         argument->shape.count < parameter->rank;
}

static const Tensor *add_let(Checker *checker, const Tensor *like, TensorKind kind,
                             const Expr *value) {
  Tensor let = next_version(checker, like, kind, like->span);
  let.value = value;
  checker->levels = 0;
  return add_tensor(checker, let);
}

static const Expr *cast_element(Checker *checker, const Expr *element, Type from, Type to) {
  return from == to ? element : convert_to(checker, typed(element), to);
}

static void pass_in(const KernelCall *call, const Parameter *parameter,
                    const CallArgument *argument) {
  Checker *checker = call->checker;
  NameBinding *own = argument->declared;
  own->alias = alias_of(call, parameter, argument);
  if (!needs_a_copy(call, parameter, argument)) return;
  ExprList indices = bind_whole_shape(checker, own->tensor);
  const Expr *element = read_element(checker, own, indices.items, argument->node->span);
  own->alias = NULL;
  own->tensor =
      add_let(checker, own->tensor, parameter->role == ROLE_INOUT ? TENSOR_DEFINED : TENSOR_LET,
              cast_element(checker, element, argument->tensor->tensor->type, own->tensor->type));
}

// Whether the callee can define its target itself, with no copy after it.
static bool defines_in_place(const KernelCall *call, const Parameter *parameter,
                             const CallArgument *argument) {
  const NameBinding *target = argument->tensor;
  for (const CallArgument *other = call->arguments; other < argument; other++)
    if (unaliased(other->tensor) == target) return false;
  return !target->alias && target->tensor->type == parameter_type(call, parameter) &&
         (!target->undefined || target->loop == call->checker->loop);
}

// Gives true if it is an output that is defined in place.
static bool bind_parameter(const KernelCall *call, const Parameter *parameter,
                           const CallArgument *argument) {
  Checker *checker = call->checker;
  NameBinding *own = argument->declared;
  if (parameter->role == ROLE_SCALAR) {
    own->operand = argument->scalar;
    return false;
  }
  ExprList shape = parameter_shape(call, parameter);
  bool is_output = parameter->role == ROLE_OUTPUT;
  bool in_place = share_shape(call, argument, shape) && is_output &&
                  defines_in_place(call, parameter, argument);
  const char *name = argument->tensor && is_output ? argument->tensor->tensor->name
                                                   : name_of(checker, argument->node);
  own->tensor =
      stand_in(checker, name, argument->node->span, parameter_type(call, parameter), shape);
  if (in_place) ((Tensor *)own->tensor)->parameter = argument->tensor->tensor->parameter;
  if (!is_output) pass_in(call, parameter, argument);
  return in_place;
}

// Writes what the callee has left in a tensor of its own to the caller's tensor or slice.
static void pass_out(const KernelCall *call, const Parameter *parameter,
                     const CallArgument *argument) {
  Checker *checker = call->checker;
  const Tensor *result = argument->declared->tensor, *target = argument->tensor->tensor;
  Span span = argument->node->span;
  if (result->kind == TENSOR_DEFINED) ((Tensor *)result)->kind = TENSOR_LET;
  const Expr *fixed[MAX_RANK] = {0};
  for (int d = 0; d < argument->leading.count; d++) fixed[d] = argument->leading.items[d];
  ExprList indices = bind_whole_shape(
      checker, stand_in(checker, target->name, span, target->type, argument->shape));
  const Expr *element =
      read_joined(checker, result, parameter->axes, parameter_axes(call, parameter), indices, span);
  write_tensor(checker, argument->tensor, fixed,
               cast_element(checker, element, result->type, target->type), span);
  checker->levels = 0;
}

static void declare_result(const KernelCall *call, const Parameter *parameter,
                           const CallArgument *argument) {
  Checker *checker = call->checker;
  const Tensor *result = argument->declared->tensor;
  ExprList axes = parameter_axes(call, parameter);
  bool is_parted = parameter->axes >= 0 && axes.count != 1,
       is_written = is_written_let(checker, argument->node);
  if (result->kind == TENSOR_DEFINED && (is_parted || !is_written))
    ((Tensor *)result)->kind = TENSOR_LET;
  if (is_parted) {
    Span span = argument->node->span;
    ExprList shape = shape_with_axes(checker, result, parameter->axes, axes);
    if (shape.count > MAX_RANK) report_limit(checker, span, "this rank is higher", MAX_RANK);
    const Tensor *parted = stand_in(checker, result->name, span, result->type, shape);
    ExprList indices = bind_whole_shape(checker, parted);
    result = add_let(checker, parted, is_written ? TENSOR_DEFINED : TENSOR_LET,
                     read_joined(checker, result, parameter->axes, axes, indices, span));
  }
  declare_name(checker, argument->node, BINDING_TENSOR)->tensor = result;
}

static void check_callee(const KernelCall *call, KernelNames names) {
  Checker *checker = call->checker;
  for (NameBinding *own = names.innermost; own; own = own->before)
    if (own->kind == BINDING_SIZE) own->operand.expr = in_callers_sizes(call, own->operand.expr);
  FOR_EACH (parameter, call->callee->parameters)
    if (parameter_type(call, parameter) == TYPE_F64) names.default_float = TYPE_F64;
  names.expansions = (Table){.arena = checker->arena};
  KernelNames outer = change_names(checker, names);
  PUSH(checker->arena, checker->kernel_calls, call->statement->value);
  PUSH(checker->arena, checker->kernel->callees,
       checker->file->names.items[call->statement->value->name].kernel);
  find_written_lets(checker, checker->syntax->statements);
  check_block(checker, checker->syntax->statements);
  checker->kernel_calls.count--;
  change_names(checker, outer);
}

static void inline_call(const KernelCall *call, KernelNames names) {
  const Parameter *parameters = call->callee->parameters.items;
  int count = call->callee->parameters.count;
  bool *in_place = NEW_ARRAY(call->checker->arena, bool, count);
  for (int p = 0; p < count; p++)
    in_place[p] = bind_parameter(call, &parameters[p], &call->arguments[p]);
  check_callee(call, names);
  for (int p = 0; p < count; p++) {
    const CallArgument *argument = &call->arguments[p];
    if (in_place[p]) {
      argument->tensor->tensor = argument->declared->tensor;
      argument->tensor->undefined = false;
    } else if (parameters[p].role == ROLE_OUTPUT && !argument->tensor) {
      declare_result(call, &parameters[p], argument);
    } else if (parameters[p].role == ROLE_OUTPUT ||
               (parameters[p].role == ROLE_INOUT && !argument->declared->alias)) {
      pass_out(call, &parameters[p], argument);
    }
  }
}

// Excuses the targets of a faulty call, so that no later error merely follows from it.
static void excuse_targets(Checker *checker, const StatementSyntax *statement) {
  for (const Node *target = statement->target; target; target = target->next) {
    NameBinding *binding = find_binding(checker, target->name);
    if (statement->kind == STATEMENT_LET)
      declare_name(checker, target, BINDING_FAULTY);
    else if (binding)
      binding->undefined = false;
  }
}

void check_kernel_call(Checker *checker, const StatementSyntax *statement) {
  Table none = {.arena = checker->arena};
  KernelNames names = {find_kernel(checker, statement->value), NULL, TYPE_F32, none, none, NULL};
  KernelCall call = {.checker = checker, .statement = statement};
  if (names.syntax && read_signature(&call, &names) && match_arguments(&call) &&
      solve_call_sizes(&call))
    inline_call(&call, names);
  else
    excuse_targets(checker, statement);
}
