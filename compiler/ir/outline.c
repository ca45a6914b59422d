#include "compiler/ir/outline.h"

const Expr *outline_hash(Ir *ir, const ExprMap *known, const Expr *expr) {
  const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
  if (expr->op == OP_INDEX) return ir_integer(ir, 0);
  uint64_t hash = ((expr->as.bits * odd + expr->op) * odd + expr->type) * odd;
  for (int i = is_reduction(expr); i < expr->count; i++) {
    const Expr *operand = map_get(known, expr->args[i]);
    hash = ((hash ^ hash >> 32) + (uint64_t)operand->as.value.integer) * odd;
  }
  return ir_integer(ir, (int64_t)hash);
}
