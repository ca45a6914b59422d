#include "compiler/ir/roots.h"

ExprList statement_roots(Arena *arena, const Tensor *tensor) {
  ExprList roots = {0};
  FOR_EACH (index, tensor->indices) {
    PUSH(arena, roots, index_low(*index));
    PUSH(arena, roots, index_end(*index));
  }
  if (tensor->value) PUSH(arena, roots, tensor->value);
  if (tensor->kind != TENSOR_UPDATED) return roots;
  PUSH(arena, roots, tensor->condition);
  for (int i = 0; i < tensor->rank; i++) PUSH(arena, roots, tensor->subscripts[i]);
  return roots;
}
