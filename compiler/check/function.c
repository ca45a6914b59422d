// Expands a call of a `fn`, once for each list of arguments.
#include "compiler/check/checker.h"

// Remembering an expansion takes memory, which these make the limit on steps bound too.
enum { STEPS_PER_CALL = 64, STEPS_PER_ARGUMENT = 8 };

typedef struct Expansion Expansion;
struct Expansion {
  int function;
  int depth; // of the calls that it makes, and itself
  CheckedOperand result;
  Expansion *same_hash;
  CheckedOperand arguments[];
};

static uint64_t operand_bits(CheckedOperand operand) {
  if (!operand.kind) return 0;
  return operand.kind == OPERAND_LITERAL ? (uint64_t)operand.value.integer
                                         : (uint64_t)operand.expr->id;
}

static uint32_t hash_call(int function, const CheckedOperand *arguments, int count) {
  uint64_t hash = (uint64_t)function;
  for (int i = 0; i < count; i++) {
    hash = (hash * 31 + operand_bits(arguments[i])) * 0x9e3779b97f4a7c15U;
    hash ^= hash >> 32;
  }
  return (uint32_t)hash;
}

static bool matches(const Expansion *expansion, int function, const CheckedOperand *arguments,
                    int count) {
  if (expansion->function != function) return false;
  for (int i = 0; i < count; i++) {
    CheckedOperand a = expansion->arguments[i], b = arguments[i];
    if (a.kind != b.kind || a.type != b.type || operand_bits(a) != operand_bits(b)) return false;
  }
  return true;
}

static bool recurses(Checker *checker, const Node *call) {
  for (int i = 0; i < checker->calls.count; i++) {
    if (checker->calls.items[i]->name != call->name) continue;
    Diagnostic error = {.span = call->span, .hint = "a function may not recurse"};
    error.message = FORMAT(checker, "'%s' calls itself", name_of(checker, call));
    if (i + 1 < checker->calls.count) {
      error.note_span = checker->calls.items[i + 1]->span;
      error.note = "by way of this call";
    }
    report_error(checker, error);
    return true;
  }
  return false;
}

static void reach_depth(Checker *checker, const Node *call, int depth) {
  if (depth > MAX_NESTING)
    report_limit(checker, call->span, "functions call each other deeper", MAX_NESTING);
  if (depth > checker->deepest_call) checker->deepest_call = depth;
}

static CheckedOperand check_body(Checker *checker, const FunctionSyntax *function,
                                 const CheckedOperand *arguments) {
  const NameBinding *outer = checker->innermost;
  for (const Node *parameter = function->parameters; parameter; parameter = parameter->next)
    declare_name(checker, parameter, BINDING_VALUE)->operand = *arguments++;
  for (const StatementSyntax *let = function->lets; let; let = let->next) {
    CheckedOperand value = check_expression(checker, let->value);
    if (value.kind == OPERAND_TYPED && value.expr->count)
      ir_name(value.expr, name_of(checker, let->target));
    declare_name(checker, let->target, BINDING_VALUE)->operand = value;
  }
  CheckedOperand result = check_expression(checker, function->value);
  leave_scope(checker, outer);
  return result;
}

static Expansion *expand(Checker *checker, const Node *call, int function,
                         const CheckedOperand *arguments, int count) {
  count_steps(checker, STEPS_PER_CALL + (int64_t)STEPS_PER_ARGUMENT * count, call->span);
  Expansion *expansion =
      arena_alloc(checker->arena, sizeof(Expansion) + sizeof(CheckedOperand) * (size_t)count);
  expansion->function = function;
  for (int i = 0; i < count; i++) expansion->arguments[i] = arguments[i];

  int deepest_before = checker->deepest_call;
  checker->deepest_call = 0;
  reach_depth(checker, call, checker->calls.count + 1);
  PUSH(checker->arena, checker->calls, call);
  expansion->result = check_body(checker, &checker->file->functions.items[function], arguments);
  checker->calls.count--;
  expansion->depth = checker->deepest_call - checker->calls.count;
  checker->deepest_call = deepest_before;
  return expansion;
}

CheckedOperand expand_function(Checker *checker, const Node *call, int function,
                               const CheckedOperand *arguments) {
  int count = node_count(checker->file->functions.items[function].parameters);
  uint32_t hash = hash_call(function, arguments, count);
  Expansion *expansion = table_get(&checker->expansions, hash);
  while (expansion && !matches(expansion, function, arguments, count))
    expansion = expansion->same_hash;
  if (!expansion) {
    if (recurses(checker, call)) return FAULTY;
    expansion = expand(checker, call, function, arguments, count);
    expansion->same_hash = table_get(&checker->expansions, hash);
    table_put(&checker->expansions, hash, expansion);
  }
  reach_depth(checker, call, checker->calls.count + expansion->depth);
  return expansion->result;
}
