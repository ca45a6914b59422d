#include "compiler/api/records/meaning.h"

#include "runtime/base/text.h"

typedef struct {
  Arena *arena;
  const File *file;
  bool *is_reached; // by the function's number
  LIST(const FunctionSyntax *) reached;
} Calls;

// In `node`, its siblings after it, and all below them.
static void find_calls(Calls *calls, const Node *node) {
  for (; node; node = node->next) {
    find_calls(calls, node_children(node));
    int function = node->kind == NODE_CALL ? calls->file->names.items[node->name].function : -1;
    if (function < 0 || calls->is_reached[function]) continue;
    calls->is_reached[function] = true;
    PUSH(calls->arena, calls->reached, &calls->file->functions.items[function]);
  }
}

static void find_calls_in_statements(Calls *calls, const StatementSyntax *statement) {
  for (; statement; statement = statement->next) {
    const Node *parts[] = {statement->target, statement->value, statement->binders,
                           statement->condition};
    for (int i = 0; i < COUNT_OF(parts); i++) find_calls(calls, parts[i]);
    find_calls_in_statements(calls, statement->body);
  }
}

// Outside comments, all that is not visible ASCII is space or a byte-order mark.
static Hash hash_tokens(Arena *arena, const Source *source, int start, int end) {
  Text tokens = {.arena = arena};
  bool in_comment = false;
  for (const char *at = source->text + start; at < source->text + end; at++) {
    in_comment = *at == '#' || (in_comment && *at != '\n' && *at != '\r');
    if (!in_comment && *at > ' ' && *at <= '~') text_append(&tokens, at, 1);
  }
  return hash_string((Hash){0}, text_string(&tokens));
}

// Hashes are added, so that the order in which their texts are met does not matter.
static Hash add_hashes(Hash a, Hash b) { return (Hash){a.low + b.low, a.high + b.high}; }

static Hash hash_kernel(Calls *calls, int number) {
  const KernelSyntax *syntax = &calls->file->kernels.items[number];
  find_calls(calls, syntax->declared);
  for (const ParameterSyntax *it = syntax->parameters; it; it = it->next)
    find_calls(calls, it->type);
  find_calls_in_statements(calls, syntax->statements);
  return hash_tokens(calls->arena, calls->file->source, syntax->span.start, syntax->span.end);
}

Hash hash_meaning(Arena *arena, const tk_kernel *kernel) {
  const File *file = kernel->program->file;
  Calls calls = {arena, file, .is_reached = NEW_ARRAY(arena, bool, file->functions.count)};
  Hash sum = hash_kernel(&calls, kernel->number);
  bool *is_hashed = NEW_ARRAY(arena, bool, file->kernels.count);
  FOR_EACH (callee, kernel->summary->callees) {
    if (!is_hashed[*callee]) sum = add_hashes(sum, hash_kernel(&calls, *callee));
    is_hashed[*callee] = true;
  }
  for (int i = 0; i < calls.reached.count; i++) {
    const FunctionSyntax *function = calls.reached.items[i];
    find_calls_in_statements(&calls, function->lets);
    find_calls(&calls, function->value);
    Hash own =
        hash_tokens(arena, file->source, function->name->span.start, function->value->span.end);
    sum = add_hashes(sum, own);
  }
  return sum;
}
