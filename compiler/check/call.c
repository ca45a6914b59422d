// What the name in a call means, and the calls that are built in.
#include "compiler/check/checker.h"

#include <string.h>

bool is_builtin(Op op) {
  if (op >= OP_STRIDE) return false; // the rest are the compiler's own
  OpForm form = op_info[op].form;
  return form == FORM_NUMERIC || form == FORM_MATH || form == FORM_TEST;
}

Op builtin_named(const char *name) {
  Op op = OP_CONSTANT;
  while (op < OP_COUNT && !(is_builtin(op) && *op_info[op].spelling == *name &&
                            strcmp(op_info[op].spelling, name) == 0))
    op++;
  return op;
}

Callee callee_named(const Checker *checker, const Node *call) {
  const NameBinding *binding = find_binding(checker, call->name);
  if (binding && binding->kind == BINDING_TYPE)
    return (Callee){CALLEE_CAST, (int)variable_type(checker, binding->type_variable)};
  const Name *name = &checker->file->names.items[call->name];
  if (name->function >= 0) return (Callee){CALLEE_FUNCTION, name->function};
  for (int i = 0; builtin_at(i); i++)
    if (strcmp(builtin_at(i)->name, name->text) == 0) return (Callee){CALLEE_BUILTIN, i};
  Op op = builtin_named(name->text);
  if (op < OP_COUNT) return (Callee){CALLEE_OP, (int)op};
  Type type = type_named(name->text);
  if (type < TYPE_COUNT) return (Callee){CALLEE_CAST, (int)type};
  return (Callee){.kind = CALLEE_NONE};
}

static int arity(const Checker *checker, Callee callee) {
  switch (callee.kind) {
  case CALLEE_FUNCTION: return node_count(checker->file->functions.items[callee.number].parameters);
  case CALLEE_OP: return op_info[callee.number].operands;
  case CALLEE_BUILTIN: return builtin_at(callee.number)->arity;
  default: return 1;
  }
}

static bool takes_more(Callee callee) {
  return callee.kind == CALLEE_BUILTIN && builtin_at(callee.number)->takes_more;
}

static bool has_its_arguments(const Checker *checker, const Node *call, Callee callee) {
  int extra = node_count(call->first) - arity(checker, callee);
  return extra == 0 || (extra > 0 && takes_more(callee));
}

static void report_arity(Checker *checker, const Node *call, Callee callee) {
  const char *name = name_of(checker, call);
  int given = node_count(call->first);
  Diagnostic error = {
      .span = call->span,
      .message = FORMAT(checker, "'%s' takes %s%s, but has %d here", name,
                        count_phrase(checker, arity(checker, callee), "argument"),
                        takes_more(callee) ? " or more" : "", given),
  };
  if (callee.kind == CALLEE_FUNCTION) {
    error.note_span = checker->file->functions.items[callee.number].name->span;
    error.note = FORMAT(checker, "'%s' is defined here", name);
  } else if (given == 1 && is_reduction_name(name)) {
    error.hint = suggest_function(checker, call);
  }
  report_error(checker, error);
}

// CALLEE_NONE if the call is at fault, whatever its arguments hold.
Callee find_callee(Checker *checker, const Node *call) {
  Callee callee = callee_named(checker, call);
  if (!callee.kind)
    report_at(checker, name_span(checker, call),
              FORMAT(checker, "unknown function '%s'", name_of(checker, call)),
              suggest_function(checker, call));
  else if (!has_its_arguments(checker, call, callee))
    report_arity(checker, call, callee);
  else if (callee.kind == CALLEE_BUILTIN && strcmp(name_of(checker, call), "pad") == 0 &&
           call->first->kind != NODE_READ)
    report_at(checker, call->first->span, "the first argument of 'pad' must be a read",
              "pad each read by itself, as in pad(x[i - 1], 0)");
  else
    return callee;
  return (Callee){.kind = CALLEE_NONE};
}

CheckedOperand check_call(Checker *checker, const Node *call, Callee callee,
                          const CheckedOperand *arguments) {
  switch (callee.kind) {
  case CALLEE_FUNCTION: return expand_function(checker, call, callee.number, arguments);
  case CALLEE_OP: return operate(checker, (Op)callee.number, arguments, call->span);
  case CALLEE_BUILTIN: return check_builtin(checker, call, callee.number, arguments);
  default: {
    if (!arguments[0].kind) return FAULTY;
    const Expr *cast = convert_to(checker, arguments[0], (Type)callee.number);
    return typed(count_operation(checker, cast, call->span));
  }
  }
}
