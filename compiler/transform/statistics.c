#include "compiler/transform/statistics.h"

#include "compiler/ir/roots.h"
#include "compiler/transform/copy.h"

// For each tensor, the dimensions at which some subscript varies and is more than an index.
static const Levels *find_moved_dimensions(Arena *arena, const Kernel *kernel) {
  Levels *moved = NEW_ARRAY(arena, Levels, kernel->tensors.count);
  FOR_EACH (tensor, kernel->tensors) {
    if (!(*tensor)->value) continue;
    ExprList roots = statement_roots(arena, *tensor);
    ExprList nodes = walk_all(arena, roots.items, roots.count, NULL, NULL);
    FOR_EACH (node, nodes)
      for (int d = 0; (*node)->op == OP_READ && d < (*node)->count; d++)
        if ((*node)->args[d]->uses && (*node)->args[d]->op != OP_INDEX)
          moved[(*node)->as.tensor->number] |= level_bit(d);
  }
  return moved;
}

static bool is_statistic(const Expr *expr, const Tensor *let) {
  return expr->nesting && expr->needs != let->value->needs;
}

// A let is worked out whatever the choices around its read, and data may give it an endless range.
static bool may_hold_statistics(const Expr *expr, const void *let) {
  return expr->nesting && !is_statistic(expr, let) && !is_reduction(expr) &&
         expr->op != OP_SELECT && op_info[expr->op].form != FORM_LOGICAL;
}

static ExprList moved_statistics(Arena *arena, const Tensor *let, Levels moved) {
  ExprList statistics = {0};
  if (let->kind != TENSOR_LET || !moved) return statistics;
  ExprList nodes = walk_all(arena, &let->value, 1, may_hold_statistics, let);
  FOR_EACH (node, nodes)
    if (is_statistic(*node, let) && (*node)->needs & moved) PUSH(arena, statistics, *node);
  return statistics;
}

static const Expr *name_statistic(Copier *copier, const Tensor *reader, const Expr *statistic) {
  Ir *ir = copier->ir;
  ExprMap done = {.arena = ir->arena};
  ExprList indices = {0}, subscripts = {0};
  FOR_EACH (index, reader->indices) {
    if (!(statistic->needs & (*index)->uses)) continue;
    const Expr *own =
        ir_index(ir, indices.count, index_low(*index), index_end(*index), (*index)->name);
    map_put(&done, *index, own);
    PUSH(ir->arena, indices, own);
    PUSH(ir->arena, subscripts, *index);
  }
  const Tensor *let = add_let(copier, reader, statistic->name ? statistic->name : "statistic",
                              indices, copy_plainly(copier, &done, statistic));
  return ir_read(ir, let, subscripts.items);
}

const Kernel *name_statistics(Ir *ir, const Kernel *kernel) {
  if (kernel->has_loops) return NULL;
  const Levels *moved = find_moved_dimensions(ir->arena, kernel);
  ExprList *statistics = NEW_ARRAY(ir->arena, ExprList, kernel->tensors.count);
  for (int i = 0; i < kernel->tensors.count; i++)
    statistics[i] = moved_statistics(ir->arena, kernel->tensors.items[i], moved[i]);
  return copy_with_lets(ir, kernel, statistics, name_statistic);
}
