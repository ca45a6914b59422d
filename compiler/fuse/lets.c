#include "compiler/fuse/lets.h"

#include "compiler/fuse/domain.h"

enum {
  REPEATED_COST = 150, // instructions an element, about what a round trip through memory costs
  MOST_INLINED_NODES = 2000,
  MOST_MOVED_NODES = 128, // of subscripts, which each displaced read builds anew
  MOST_INNER_LOOPS = 2,
};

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

static void count_read(Usage *usage, ExprMap *seen, const Expr *read) {
  if (map_get(seen, read)) return;
  map_put(seen, read, read);
  usage->reads++;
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
      if ((*node)->op == OP_READ) count_read(&usage[(*node)->as.tensor->number], &seen, *node);
    }
  }
  return usage;
}

// A let may be far larger than anything in memory, if few of its elements are read.
static bool is_vast(const Tensor *let) {
  double elements = 1;
  FOR_EACH (index, let->indices) {
    if (!is_constant(index_end(*index))) continue;
    elements *= (double)index_end(*index)->as.value.integer;
  }
  return elements > 0x1p31;
}

bool is_worth_storing(Compilation *c, const Tensor *let, const Usage *usage) {
  if (usage->updated) return true;
  if (!usage->reads || is_vast(let)) return false;
  if (let->value->nesting > MOST_CHAINED_REDUCTIONS) return true;
  if (usage->reads == 1 && !usage->displaced && !let->value->nesting) return false;

  ExprList nodes = walk(c->arena, let->value);
  double cost = 0;
  int deepest = 0, moved = 0;
  FOR_EACH (node, nodes) {
    moved += usage->displaced && ((*node)->type == TYPE_I64 || (*node)->op == OP_READ);
    if (!is_reduction(*node)) {
      cost += (*node)->type == TYPE_I64 ? 0 : op_info[(*node)->op].cost;
      continue;
    }
    const Expr *index = reduction_index(*node);
    // The displaced reads all share a reduction that they do not move.
    if ((*node)->uses & usage->displaced) cost += 4 * typical_extent(c->ir, index);
    if (index->as.number - let->rank >= deepest) deepest = index->as.number - let->rank + 1;
  }
  if (nodes.count > MOST_INLINED_NODES || moved > MOST_MOVED_NODES) return true;
  if (deepest > MOST_INNER_LOOPS && (usage->reads > 1 || deepest > 4 * MOST_INNER_LOOPS))
    return true;
  int repeats = usage->reads - 1 + (let->value->nesting > 0);
  return usage->displaced && cost * repeats > REPEATED_COST;
}
