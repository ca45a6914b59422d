#include "compiler/gradient/ragged.h"

#include "compiler/gradient/algebra.h"
#include "compiler/gradient/idiom.h"

// The table that a bound is read from, at a place that no data picks; or null.
static const Tensor *table_of(Arena *arena, const Expr *bound) {
  const Expr *read = bound->op == OP_CAST ? bound->args[0] : bound;
  if (read->op != OP_READ) return NULL;
  for (int d = 0; d < read->count; d++)
    if (has_read(arena, read->args[d])) return NULL;
  return read->as.tensor;
}

static bool has_16_bit_operands(Arena *arena, const Expr *value) {
  ExprList nodes = walk(arena, value);
  FOR_EACH (node, nodes)
    if (((*node)->op == OP_READ && type_is_half((*node)->as.tensor->type)) ||
        ((*node)->op == OP_CAST && type_is_half((*node)->as.target)))
      return true;
  return false;
}

bool are_rows_apart(Arena *arena, const Expr *low, const Expr *end, const Expr *value) {
  const Tensor *starts = table_of(arena, low), *ends = table_of(arena, end);
  return starts && ends && (starts == ends || !has_16_bit_operands(arena, value));
}

// The guard's first two conditions must give the range, since a read may rely on any before it.
static bool restore_range(Ir *ir, Scatter *terms, const Expr *index) {
  ExprList conjuncts = conjuncts_of(ir->arena, terms->flow.guard);
  if (conjuncts.count < 2 || !is_axis(ir->arena, index)) return false;
  const Expr *from = conjuncts.items[0], *to_end = conjuncts.items[1];
  if (from->op != OP_LESS_EQUAL || from->args[1] != index || to_end->op != OP_LESS ||
      to_end->args[0] != index)
    return false;
  const Expr *low = from->args[0], *end = to_end->args[1];
  Levels rows = low->needs | end->needs, placed = 0;
  for (int d = 0; d < terms->tensor->rank; d++) placed |= terms->subscripts[d]->uses;
  if (rows & index->uses || !(rows & ~placed) ||
      !are_rows_apart(ir->arena, low, end, terms->flow.value))
    return false;
  FOR_EACH (other, terms->indices)
    if ((*other)->uses & rows && (*other)->needs & index->uses) return false;

  Rebinding to = rebinding_from(ir, 0);
  FOR_EACH (other, terms->indices)
    if (!((*other)->needs & index->uses)) rebind(&to, *other);
  const Expr *term = rebind(&to, ir_index(ir, index->as.number, low, end, index->name));
  for (int i = 0; i < 2; i++) rewrite_as(to.rewrite, conjuncts.items[i], ir_bool(ir, true));
  const Expr *exists = lies_within(to.rewrite, index, term);
  FOR_EACH (other, terms->indices)
    if (*other != index && (*other)->needs & index->uses) rebind(&to, *other);
  Flow flow = rewritten_flow(to.rewrite, terms->flow);
  flow.guard = conjoin(ir, exists, flow.guard);
  *terms = moved_scatter(*terms, &to, flow);
  return true;
}

Levels restore_ragged_range(Ir *ir, Scatter *terms) {
  ExprList indices = terms->indices;
  if (!terms->flow.is_ranged) return 0;
  FOR_EACH (index, indices)
    if (restore_range(ir, terms, *index)) return (*index)->uses;
  return 0;
}
