#include "compiler/specialise/usage.h"

// Neighbours that share an element are no worse than an index that the read lacks.
static bool is_in_step(const Expr *subscript) {
  if (subscript->op == OP_FLOOR_DIVIDE && !subscript->args[1]->uses) subscript = subscript->args[0];
  return subscript->op == OP_INDEX;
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

const Usage *find_usage(Arena *arena, const Kernel *kernel) {
  Usage *usage = NEW_ARRAY(arena, Usage, kernel->tensors.count);
  ExprMap seen = {.arena = arena};
  for (int i = kernel->tensors.count - 1; i >= 0; i--) {
    const Tensor *tensor = kernel->tensors.items[i];
    if (tensor->kind == TENSOR_INPUT) continue;
    if (tensor->previous) usage[tensor->previous->number].updated = true;
    ExprList roots = statement_roots(arena, tensor);
    usage[i].nodes = walk_all(arena, roots.items, roots.count, NULL, NULL);
    FOR_EACH (node, usage[i].nodes) {
      if ((*node)->op == OP_READ)
        count_read(arena, &usage[(*node)->as.tensor->number], &seen, *node);
    }
  }
  return usage;
}
