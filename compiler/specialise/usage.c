#include "compiler/specialise/usage.h"

#include "compiler/specialise/written.h"

// Neighbours that share an element are no worse than an index that the read lacks.
static bool is_in_step(const Expr *subscript) {
  if (subscript->op == OP_FLOOR_DIVIDE && !subscript->args[1]->uses) subscript = subscript->args[0];
  return subscript->op == OP_INDEX || subscript->op == OP_COUNTER;
}

// Such as one element of each row, by its label.
static bool picks_a_few(const Expr *read) {
  bool gathers = false;
  for (int i = 0; i < read->count; i++) {
    const Expr *at = read->args[i];
    gathers |= (at->op == OP_CAST ? at->args[0] : at)->op == OP_READ;
  }
  return gathers && __builtin_popcountll(read->uses) < read->count;
}

static void count_read(Arena *arena, Usage *usage, ExprMap *seen, const Expr *read) {
  if (map_get(seen, read)) return;
  map_put(seen, read, read);
  PUSH(arena, usage->reads, read);
  if (picks_a_few(read)) return;
  for (int i = 0; i < read->count; i++)
    if (!is_in_step(read->args[i])) usage->displaced |= level_bit(i);
}

// The runs of statements between loops' edges, numbered for each tensor.
static const int *find_runs(Arena *arena, const Kernel *kernel) {
  int *runs = NEW_ARRAY(arena, int, kernel->tensors.count);
  for (int i = 1; i < kernel->tensors.count; i++)
    runs[i] = runs[i - 1] + (kernel->tensors.items[i]->loop != kernel->tensors.items[i - 1]->loop);
  return runs;
}

static void note_bounds(Arena *arena, Usage *usage, const ForLoop *loop) {
  ExprList nodes = walk_all(arena, (const Expr *[]){loop->low, loop->end}, 2, NULL, NULL);
  FOR_EACH (node, nodes) {
    if ((*node)->op != OP_READ) continue;
    Usage *bound = &usage[(*node)->as.tensor->number];
    PUSH(arena, bound->reads, *node);
    bound->last_reader = loop->after;
    bound->crosses_a_loop = true;
  }
}

static void find_readers(Arena *arena, const Kernel *kernel, Usage *usage) {
  const int *runs = find_runs(arena, kernel);
  for (int i = 0; i < kernel->tensors.count; i++) {
    const Tensor *tensor = kernel->tensors.items[i];
    for (const ForLoop *loop = tensor->loop; loop && loop->first == i; loop = loop->outer)
      note_bounds(arena, usage, loop);
    usage[i].crosses_a_loop = tensor->kind == TENSOR_CARRIED;
    if (tensor->previous && runs[tensor->previous->number] != runs[i])
      usage[tensor->previous->number].crosses_a_loop = true;
    FOR_EACH (node, usage[i].nodes) {
      if ((*node)->op != OP_READ) continue;
      int source = (*node)->as.tensor->number;
      if (usage[source].last_reader < i) usage[source].last_reader = i;
      usage[source].crosses_a_loop |= runs[source] != runs[i];
    }
  }
}

// A pass must leave what it carries in the memory where it found it. Its last definition goes
// there, and any before that are like lets. Outside loops, a parameter's versions all share memory.
static void find_replacements(Arena *arena, const Kernel *kernel, Usage *usage) {
  int count = kernel->tensors.count;
  int *memory = NEW_ARRAY(arena, int, count); // a parameter's number, or after those
  const Tensor **latest = NEW_ARRAY(arena, const Tensor *, kernel->parameters.count + count);
  bool *is_last = NEW_ARRAY(arena, bool, count);
  for (int i = 0; i < count; i++) {
    const Tensor *tensor = kernel->tensors.items[i];
    bool is_in_parameter = tensor->parameter >= 0 && (!tensor->loop || tensor->next);
    if (!is_last[i])
      memory[i] = tensor->previous  ? memory[tensor->previous->number]
                  : is_in_parameter ? tensor->parameter
                                    : kernel->parameters.count + i;
    const Tensor *old = latest[memory[i]], *last = tensor->next;
    if (old) usage[old->number].replaced_at = i;
    if (is_last[i]) usage[i].replaces = old;
    latest[memory[i]] = tensor;
    while (last && last != tensor && last->previous) last = last->previous;
    if (!last || last == tensor) continue;
    is_last[last->number] = true;
    memory[last->number] = memory[i];
  }
}

static void find_ranks(const Kernel *kernel, Usage *usage) {
  for (int i = 0; i < kernel->tensors.count; i++)
    FOR_EACH (node, usage[i].nodes) {
      const Tensor *read = (*node)->op == OP_READ ? (*node)->as.tensor : NULL;
      if (read && read->value)
        usage[i].follows_a_rank |= read->value->has_rank || usage[read->number].follows_a_rank;
    }
}

const Usage *find_usage(Arena *arena, const Kernel *kernel) {
  Usage *usage = NEW_ARRAY(arena, Usage, kernel->tensors.count);
  const Type *types = find_stored_types(arena, kernel);
  ExprMap seen = {.arena = arena};
  for (int i = kernel->tensors.count - 1; i >= 0; i--) {
    const Tensor *tensor = kernel->tensors.items[i];
    usage[i].type = types[i];
    if (tensor->kind == TENSOR_INPUT) continue;
    if (tensor->previous) usage[tensor->previous->number].updated = true;
    const Expr *copied = tensor->kind == TENSOR_LET ? NULL : tensor->value;
    while (copied && copied->op == OP_CAST) copied = copied->args[0];
    if (copied && copied->op == OP_READ) usage[copied->as.tensor->number].is_copied = true;
    ExprList roots = statement_roots(arena, tensor);
    usage[i].nodes = walk_all(arena, roots.items, roots.count, NULL, NULL);
    FOR_EACH (node, usage[i].nodes) {
      if ((*node)->op == OP_READ)
        count_read(arena, &usage[(*node)->as.tensor->number], &seen, *node);
    }
  }
  find_ranks(kernel, usage);
  find_readers(arena, kernel, usage);
  find_replacements(arena, kernel, usage);
  return usage;
}
