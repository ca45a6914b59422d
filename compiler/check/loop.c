// Loops: their bounds, the tensors that they carry from pass to pass, and the outputs that they
// define a slice at a time.
#include "compiler/check/checker.h"

#include "compiler/ir/walk.h"

typedef LIST(const Node *) Nodes;

static void add_inout_arguments(Checker *checker, const Node *call, Nodes *names) {
  int callee = call->kind == NODE_CALL ? checker->file->names.items[call->name].kernel : -1;
  if (callee < 0) return;
  const ParameterSyntax *parameter = checker->file->kernels.items[callee].parameters;
  for (const Node *node = call->first; node && parameter;
       node = node->next, parameter = parameter->next)
    if (parameter->inout && (node->kind == NODE_NAME || node->kind == NODE_READ))
      PUSH(checker->arena, *names, node);
}

// Adds the existing tensors that a statement, and those in its body, may write.
static void add_written_names(Checker *checker, const StatementSyntax *statement, Nodes *names) {
  for (const StatementSyntax *inner = statement->body; inner; inner = inner->next)
    add_written_names(checker, inner, names);
  if (statement->value) add_inout_arguments(checker, statement->value, names);
  if (statement->kind == STATEMENT_LET) return;
  for (const Node *target = statement->target; target; target = target->next)
    PUSH(checker->arena, *names, target);
}

// No name shadows another, so a write is to the latest let of its name.
static void note_written_lets(Checker *checker, const StatementSyntax *statement, Table *latest) {
  for (; statement; statement = statement->next) {
    Nodes names = {0};
    if (statement->kind == STATEMENT_LOOP)
      note_written_lets(checker, statement->body, latest);
    else
      add_written_names(checker, statement, &names);
    FOR_EACH (name, names) {
      Node *let = table_get(latest, (uint32_t)(*name)->name);
      if (let) table_put(&checker->written_lets, (uint32_t)let->span.start, let);
    }
    for (const Node *let = statement->target; let && statement->kind == STATEMENT_LET;
         let = let->next)
      table_put(latest, (uint32_t)let->name, (void *)let);
  }
}

void find_written_lets(Checker *checker, const StatementSyntax *statements) {
  checker->written_lets.arena = checker->arena;
  note_written_lets(checker, statements, &(Table){.arena = checker->arena});
}

bool is_written_let(const Checker *checker, const Node *name) {
  return table_get(&checker->written_lets, (uint32_t)name->span.start);
}

// A bound that reads a tensor is a statement of its own, so it is worked out and checked once.
static const Expr *settle_bound(Checker *checker, const Node *name, const char *which,
                                const Expr *bound) {
  ExprList nodes = walk(checker->arena, bound);
  bool reads = bound->nesting;
  FOR_EACH (node, nodes) reads = reads || (*node)->op == OP_READ;
  if (!reads) return bound;
  Tensor tensor = {.kind = TENSOR_DEFINED,
                   .name = FORMAT(checker, "%s_%s", name_of(checker, name), which),
                   .span = name->span,
                   .parameter = -1,
                   .type = TYPE_I64,
                   .value = bound};
  return ir_read(checker->ir, add_tensor(checker, tensor), NULL);
}

// Planning a loop looks at all that follows it.
enum { MAX_LOOPS = 1024 };

// Declares the index, which is faulty if its binder is.
static ForLoop *open_loop(Checker *checker, const StatementSyntax *statement) {
  const Node *binder = statement->binders;
  int depth = checker->loop ? checker->loop->depth + 1 : 0;
  if (depth == MAX_LEVELS)
    report_limit(checker, binder->span, "more indices are alive here", MAX_LEVELS);
  if (++checker->loop_count > MAX_LOOPS)
    report_limit(checker, binder->span, "with its calls expanded, the kernel has more loops",
                 MAX_LOOPS);
  if (binder->next) {
    report_at(checker, binder->next->span, "a loop has one index", "put one loop inside another");
    for (const Node *other = binder->next; other; other = other->next) excuse_names(checker, other);
  }
  LoopRange range = check_loop_binder(checker, binder, statement->span);
  bool sound = range.low && range.end && !binder->next;
  ForLoop *loop = NEW(checker->arena, ForLoop);
  const Expr *zero = ir_integer(checker->ir, 0);
  *loop = (ForLoop){.outer = checker->loop,
                    .depth = depth,
                    .name = range.name ? name_of(checker, range.name) : "",
                    .low = sound ? settle_bound(checker, range.name, "low", range.low) : zero,
                    .downward = range.downward};
  loop->end = sound ? settle_bound(checker, range.name, "end", range.end) : zero;
  loop->counter = ir_node(checker->ir, OP_COUNTER, TYPE_I64, (Payload){.loop = loop}, 0, NULL);
  loop->first = checker->kernel->tensors.count;
  if (range.name)
    declare_name(checker, range.name, sound ? BINDING_INDEX : BINDING_FAULTY)->operand =
        typed(loop->counter);
  checker->kernel->has_loops = true;
  checker->loop = loop;
  return loop;
}

typedef struct {
  NameBinding *binding;
  Tensor *carried;
} Carry;

typedef LIST(Carry) Carries;

static Carries carry_what_is_written(Checker *checker, const StatementSyntax *statement) {
  Nodes names = {0};
  Carries carries = {0};
  add_written_names(checker, statement, &names);
  FOR_EACH (name, names) {
    NameBinding *binding = unaliased(find_binding(checker, (*name)->name));
    if (!binding || !is_writable(checker, binding) || binding->tensor->loop == checker->loop)
      continue;
    Tensor carried = next_version(checker, binding->tensor, TENSOR_CARRIED, (*name)->span);
    bool is_blank = binding->undefined && binding->tensor->kind != TENSOR_CARRIED;
    carried.previous = is_blank ? NULL : binding->tensor;
    binding->tensor = add_tensor(checker, carried);
    PUSH(checker->arena, carries, (Carry){binding, (Tensor *)binding->tensor});
  }
  return carries;
}

void check_loop(Checker *checker, const StatementSyntax *statement) {
  const NameBinding *outer = checker->innermost;
  ForLoop *loop = open_loop(checker, statement);
  Carries carries = carry_what_is_written(checker, statement);
  check_block(checker, statement->body);
  loop->after = checker->kernel->tensors.count;
  checker->loop = loop->outer;
  FOR_EACH (carry, carries) {
    NameBinding *binding = carry->binding;
    carry->carried->next = binding->tensor;
    Tensor final = next_version(checker, binding->tensor, TENSOR_FINAL, carry->carried->span);
    final.previous = carry->carried;
    binding->tensor = add_tensor(checker, final);
    if (binding->loop == checker->loop) binding->undefined = false;
  }
  leave_scope(checker, outer);
}

static bool spans(Checker *checker, const ForLoop *loop, const Expr *extent) {
  Polynomials *sizes = &checker->polynomials;
  return judge_size(sizes, loop->low) == SIZE_VALID && judge_size(sizes, loop->end) == SIZE_VALID &&
         sizes_equal(sizes, loop->low, ir_integer(checker->ir, 0)) &&
         sizes_equal(sizes, loop->end, extent);
}

// Null if the passes of the open loops write each element once. Otherwise, why not.
static const char *gap_in_cover(Checker *checker, const NameBinding *output,
                                const Expr *const *fixed) {
  const Tensor *tensor = output->tensor;
  if (checker->loop != output->loop && tensor->kind != TENSOR_CARRIED)
    return "an earlier statement of the loop has written it";
  int uncovered = 0;
  for (int d = 0; fixed && d < tensor->rank; d++) uncovered += fixed[d] != NULL;
  for (const ForLoop *loop = checker->loop; loop != output->loop; loop = loop->outer) {
    int d = 0;
    while (fixed && d < tensor->rank && fixed[d] != loop->counter) d++;
    if (!fixed || d == tensor->rank)
      return FORMAT(checker, "no subscript is the index '%s' alone", loop->name);
    if (!spans(checker, loop, tensor->shape[d]))
      return FORMAT(checker, "'%s' does not run over all of its dimension", loop->name);
    uncovered--;
  }
  return uncovered ? "this writes only a slice of it" : NULL;
}

bool may_define(Checker *checker, NameBinding *output, const Expr *const *fixed, Span span) {
  const char *gap = gap_in_cover(checker, output, fixed), *name = output->tensor->name;
  if (gap)
    report_at(checker, span, FORMAT(checker, "'%s' is not defined yet, and %s", name, gap),
              FORMAT(checker, "first give every element a value, as in '%s[...] = 0'", name));
  if (gap || checker->loop == output->loop) output->undefined = false;
  return !gap;
}

const char *recurrence_hint(Checker *checker, const Node *read) {
  const Node *target = checker->target;
  if (!target || target->name != read->name || checker->loop) return NULL;
  const Node *written = node_children(target), *seen = node_children(read);
  for (; written && seen; written = written->next, seen = seen->next) {
    if (written->kind != NODE_NAME || seen->kind != NODE_CHAIN || seen->first->kind != NODE_NAME ||
        seen->first->name != written->name)
      continue;
    const char *name = name_of(checker, read), *step = name_of(checker, written);
    return FORMAT(checker,
                  "a recurrence is a loop, as in "
                  "'let state = 0.0  for %s { state = a[%s] * state + x[%s]  %s[%s] = state }'",
                  step, step, step, name, step);
  }
  return NULL;
}

void report_undefined(Checker *checker, const Node *read, const NameBinding *output) {
  const char *name = name_of(checker, read), *hint = recurrence_hint(checker, read);
  if (output->tensor->loop != output->loop)
    hint = FORMAT(checker,
                  "it is defined once the loop ends: keep the state in a let, or put "
                  "'%s[...] = 0' before the loop",
                  name);
  report_at(checker, read->span, FORMAT(checker, "'%s' is read before it is defined", name),
            hint
                ? hint
                : "an output starts with no value; to read the caller's, make it an 'inout' input");
}
