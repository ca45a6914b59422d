// Lets, definitions, slices and updates. Each makes one tensor, unless it is a constant let.
#include "compiler/check/checker.h"

static ExprList bound_indices(Checker *checker) {
  int count = checker->levels;
  return (ExprList){COPY_ARRAY(checker->arena, checker->indices, count), count, count};
}

static void leave_statement(Checker *checker, const NameBinding *outer) {
  checker->levels = 0;
  checker->updating = NULL;
  checker->updated_places = NULL;
  checker->target = NULL;
  leave_scope(checker, outer);
}

static Tensor let_tensor(Checker *checker, const Node *target, const Expr *value) {
  const Expr **shape = NEW_ARRAY(checker->arena, const Expr *, checker->levels);
  for (int i = 0; i < checker->levels; i++) shape[i] = index_end(checker->indices[i]);
  return (Tensor){.kind = is_written_let(checker, target) ? TENSOR_DEFINED : TENSOR_LET,
                  .name = name_of(checker, target),
                  .span = target->span,
                  .parameter = -1,
                  .type = value->type,
                  .rank = checker->levels,
                  .shape = shape,
                  .indices = bound_indices(checker),
                  .value = value};
}

static void check_let(Checker *checker, const StatementSyntax *statement) {
  const Node *target = statement->target, *binders = node_children(target);
  if (node_count(binders) > MAX_RANK)
    report_limit(checker, target->span, "this rank is higher", MAX_RANK);
  const NameBinding *outer = checker->innermost;
  checker->target = target;
  bool sound = true;
  for (const Node *binder = binders; binder; binder = binder->next)
    sound = check_binder(checker, binder, statement->value->span, true) && sound;
  CheckedOperand value = check_expression(checker, statement->value);
  sound = sound && value.kind;
  const Tensor *tensor = NULL;
  if (sound && (binders || value.kind == OPERAND_TYPED || is_written_let(checker, target)))
    tensor = add_tensor(checker, let_tensor(checker, target, settle_type(checker, value).expr));
  leave_statement(checker, outer);

  BindingKind kind = tensor ? BINDING_TENSOR : BINDING_VALUE;
  NameBinding *binding = declare_name(checker, target, sound ? kind : BINDING_FAULTY);
  binding->tensor = tensor;
  binding->operand = value;
}

void report_unwritable(Checker *checker, const Node *target, const NameBinding *binding) {
  const Tensor *tensor = binding->kind == BINDING_TENSOR ? binding->tensor : NULL;
  const char *name = name_of(checker, target);
  Diagnostic error = {.span = target->span,
                      .message = FORMAT(checker, "'%s' cannot be written", name),
                      .note_span = name_span(checker, binding->name),
                      .note = FORMAT(checker, "'%s' is declared here", name),
                      .hint = "only an output, an 'inout' or a let can"};
  if (tensor && tensor->parameter >= 0) {
    error.message = FORMAT(checker, "input '%s' is read-only", name);
    error.hint = FORMAT(checker, "to write it, declare it 'inout %s'", name);
  }
  report_error(checker, error);
}

bool is_writable(const Checker *checker, const NameBinding *binding) {
  if (binding->kind != BINDING_TENSOR) return false;
  int parameter = binding->tensor->parameter;
  return parameter < 0 || checker->kernel->parameters.items[parameter].role != ROLE_INPUT;
}

NameBinding *find_writable(Checker *checker, const Node *target) {
  const char *name = name_of(checker, target);
  NameBinding *binding = find_binding(checker, target->name);
  if (!binding) {
    checker->lost_a_target = true;
    report_at(checker, name_span(checker, target), FORMAT(checker, "unknown name '%s'", name),
              suggest_target(checker, target));
    declare_name(checker, target, BINDING_MISSING);
    return NULL;
  }
  if (binding->kind == BINDING_FAULTY || binding->kind == BINDING_MISSING) return NULL;
  if (!is_writable(checker, binding)) {
    report_unwritable(checker, target, binding);
    return NULL;
  }
  return binding;
}

// Null if the statement cannot write its target.
static NameBinding *find_target(Checker *checker, const StatementSyntax *statement) {
  NameBinding *binding = find_writable(checker, statement->target);
  if (!binding || check_rank(checker, statement->target, binding)) return binding;
  binding->undefined = false;
  return NULL;
}

bool may_store(Checker *checker, CheckedOperand value, const Tensor *target) {
  if (!value.kind) return false;
  const char *type = type_info[target->type].name;
  if (target->type == TYPE_BOOL ? value.type == TYPE_BOOL
                                : type_is_float(target->type) || !type_is_float(value.type))
    return true;
  const char *hint = FORMAT(checker, "write the cast: %s(...)", type);
  if (target->parameter < 0 && type_is_float(value.type))
    hint = "a let keeps its first type: start it at 0.0 to hold floats";
  report_type(checker, value.span,
              FORMAT(checker, "cannot store %s in '%s', which holds %s",
                     type_phrase(checker, value), target->name, type),
              hint);
  return false;
}

Tensor next_version(Checker *checker, const Tensor *old, TensorKind kind, Span span) {
  return (Tensor){.kind = kind,
                  .name = old->name,
                  .span = span,
                  .parameter = old->parameter,
                  .type = old->type,
                  .rank = old->rank,
                  .shape = old->shape,
                  .indices = bound_indices(checker)};
}

static const struct {
  Update update;
  Op op; // of the short form, which has no `for`
} updates[] = {
    [STATEMENT_ASSIGN] = {UPDATE_ASSIGN, OP_COUNT},   [STATEMENT_ADD] = {UPDATE_ADD, OP_ADD},
    [STATEMENT_SUBTRACT] = {UPDATE_ADD, OP_SUBTRACT}, [STATEMENT_MAX] = {UPDATE_MAX, OP_MAX},
    [STATEMENT_MIN] = {UPDATE_MIN, OP_MIN},
};

void write_tensor(Checker *checker, NameBinding *target, const Expr *const *fixed,
                  const Expr *value, Span span) {
  if (target->undefined && !may_define(checker, target, fixed, span)) return;
  const Tensor *old = target->tensor;
  Tensor tensor = next_version(checker, old, TENSOR_DEFINED, span);
  tensor.value = value;
  if (checker->levels < old->rank) {
    const Expr **places = NEW_ARRAY(checker->arena, const Expr *, old->rank);
    for (int d = 0, level = 0; d < old->rank; d++)
      places[d] = fixed[d] ? fixed[d] : checker->indices[level++];
    tensor.kind = TENSOR_UPDATED;
    tensor.is_slice = true;
    tensor.previous = old;
    tensor.subscripts = places;
    tensor.condition = ir_bool(checker->ir, true);
  }
  add_version(checker, target, tensor);
}

static bool is_new_name(const Checker *checker, const Node *node) {
  const NameBinding *binding = node->kind == NODE_NAME ? find_binding(checker, node->name) : NULL;
  return node->kind == NODE_NAME && (!binding || binding->kind == BINDING_MISSING);
}

static const Expr *check_slice_subscript(Checker *checker, const Node *node) {
  const char *index = NULL;
  for (const Node *term = node->kind == NODE_CHAIN ? node->first : NULL; term; term = term->next)
    if (is_new_name(checker, term)) index = name_of(checker, term);
  if (!index) {
    const Expr *place = require_integer(checker, check_expression(checker, node), "a subscript");
    if (!place || !place->needs) return place;
    index = checker->index_names[__builtin_ctzll(place->needs)];
  }
  report_at(
      checker, node->span,
      FORMAT(checker, "this subscript picks a slice, so it cannot use the new index '%s'", index),
      "to write only some elements, add 'for', as in 'y[i + 1] = x[i] for i'");
  excuse_names(checker, node);
  return NULL;
}

// Binds the subscripts that are new names, and sets `fixed` to the others.
static bool bind_subscripts(Checker *checker, const Node *target, const NameBinding *binding,
                            const Expr **fixed) {
  bool sound = true;
  bool *is_new = NEW_ARRAY(checker->arena, bool, node_count(node_children(target)));
  int d = 0;
  for (const Node *node = node_children(target); node; node = node->next, d++) {
    is_new[d] = is_new_name(checker, node);
    const Expr *extent = binding ? binding->tensor->shape[d] : NULL;
    if (is_new[d]) sound = bind_index(checker, node, ir_integer(checker->ir, 0), extent) && sound;
  }
  d = 0;
  for (const Node *node = node_children(target); node; node = node->next, d++) {
    if (is_new[d]) continue;
    fixed[d] = check_slice_subscript(checker, node);
    sound = sound && fixed[d];
  }
  return sound;
}

static void check_definition(Checker *checker, const StatementSyntax *statement,
                             NameBinding *target) {
  const Node *place = statement->target;
  const Expr **fixed = NEW_ARRAY(checker->arena, const Expr *, node_count(node_children(place)));
  bool sound = bind_subscripts(checker, place, target, fixed);
  CheckedOperand value = check_expression(checker, statement->value);
  if (!target) return;
  if (sound && statement->kind != STATEMENT_ASSIGN) {
    value = operate_on(checker, updates[statement->kind].op, check_expression(checker, place),
                       value, statement->span);
    value.span = statement->value->span;
  }
  if (may_store(checker, value, target->tensor) && sound)
    write_tensor(checker, target, fixed, convert_to(checker, value, target->tensor->type),
                 place->span);
  else
    target->undefined = false;
}

// Integers wrap, so their sum is the same in the target's type as in any wider one.
static const Expr *convert_term(Checker *checker, CheckedOperand value, const Tensor *target) {
  if (target->type == TYPE_BOOL) {
    report_type(checker, value.span,
                FORMAT(checker, "cannot add to '%s', which holds bool", target->name),
                "'max=' sets an element where any value is true");
    return NULL;
  }
  bool wider = value.kind == OPERAND_TYPED && value.type == TYPE_F64;
  return convert_to(checker, value, wider ? TYPE_F64 : type_info[target->type].computed);
}

static const Expr *const *check_places(Checker *checker, const Node *target) {
  const Node *first = node_children(target);
  const Expr **places = NEW_ARRAY(checker->arena, const Expr *, node_count(first)),
             **place = places;
  bool sound = true;
  for (const Node *node = first; node; node = node->next, place++) {
    *place = require_integer(checker, check_expression(checker, node), "a subscript");
    sound = sound && *place;
  }
  return sound ? places : NULL;
}

static const Expr *check_condition(Checker *checker, const Node *node) {
  if (!node) return ir_bool(checker->ir, true);
  CheckedOperand condition = check_expression(checker, node);
  return require_bool(checker, condition, "a condition") ? convert_to(checker, condition, TYPE_BOOL)
                                                         : NULL;
}

static void check_update(Checker *checker, const StatementSyntax *statement, NameBinding *target) {
  checker->updating = target ? target->tensor : NULL;
  bool sound = true;
  for (const Node *binder = statement->binders; binder; binder = binder->next)
    sound = check_binder(checker, binder, statement->span, false) && sound;
  const Expr *const *places = checker->updated_places = check_places(checker, statement->target);
  CheckedOperand value = check_expression(checker, statement->value);
  const Expr *condition = check_condition(checker, statement->condition);
  if (!target) return;

  const Tensor *previous = target->tensor;
  bool adds = updates[statement->kind].update == UPDATE_ADD;
  if (!value.kind ||
      (!(adds && previous->type == TYPE_BOOL) && !may_store(checker, value, previous)))
    return;
  Tensor tensor = next_version(checker, previous, TENSOR_UPDATED, statement->target->span);
  tensor.value =
      adds ? convert_term(checker, value, previous) : convert_to(checker, value, tensor.type);
  if (tensor.value && statement->kind == STATEMENT_SUBTRACT)
    tensor.value = ir_op(checker->ir, OP_NEGATE, tensor.value);
  tensor.previous = previous;
  tensor.update = updates[statement->kind].update;
  tensor.subscripts = places;
  tensor.condition = condition;
  if (sound && places && condition && tensor.value) add_version(checker, target, tensor);
}

static void check_write(Checker *checker, const StatementSyntax *statement) {
  NameBinding *target = find_target(checker, statement);
  const NameBinding *outer = checker->innermost;
  checker->target = statement->target;
  if (target && target->undefined && (statement->binders || statement->kind != STATEMENT_ASSIGN)) {
    const char *name = name_of(checker, statement->target);
    report_at(checker, statement->target->span,
              FORMAT(checker, "'%s' is updated before it is defined", name),
              FORMAT(checker, "first give every element a value, as in '%s[...] = 0'", name));
    target->undefined = false;
  }
  if (statement->binders)
    check_update(checker, statement, target);
  else
    check_definition(checker, statement, target);
  leave_statement(checker, outer);
}

static void collect_results(Checker *checker) {
  const ParameterSyntax *syntax = checker->syntax->parameters;
  FOR_EACH (parameter, checker->kernel->parameters) {
    const NameBinding *binding = find_binding(checker, syntax->name->name);
    if (binding->undefined && !checker->lost_a_target)
      report_at(checker, parameter->span,
                FORMAT(checker, "output '%s' is never defined", parameter->name), NULL);
    if (parameter->role == ROLE_INOUT || parameter->role == ROLE_OUTPUT)
      parameter->result = binding->tensor;
    syntax = syntax->next;
  }
}

void check_block(Checker *checker, const StatementSyntax *first) {
  for (const StatementSyntax *statement = first; statement; statement = statement->next) {
    if (statement->kind == STATEMENT_LOOP)
      check_loop(checker, statement);
    else if (calls_kernel(checker, statement))
      check_kernel_call(checker, statement);
    else if (statement->kind == STATEMENT_LET && statement->value->kind == NODE_TABLE)
      check_table_let(checker, statement);
    else if (statement->kind == STATEMENT_LET)
      check_let(checker, statement);
    else
      check_write(checker, statement);
    // A statement that only repeats a value is still work for every later pass.
    if (checker->kernel->tensors.count > MAX_OPERATIONS + MAX_PARAMETERS)
      report_limit(checker, statement->span, "the kernel has more operations", MAX_OPERATIONS);
  }
}

void check_statements(Checker *checker) {
  find_written_lets(checker, checker->syntax->statements);
  check_block(checker, checker->syntax->statements);
  collect_results(checker);
}
