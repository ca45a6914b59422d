#include "compiler/fuse/poison.h"

#include "compiler/ir/simplify.h"

#include <math.h>

// Data may be in a subscript, or in the bounds of an index there.
static bool is_led_by_data(Arena *arena, const Expr *const *subscripts, int count) {
  ExprList nodes = walk_all(arena, subscripts, count, NULL, NULL);
  FOR_EACH (node, nodes) {
    Op op = (*node)->op;
    if (op == OP_READ || op == OP_SCALAR) return true;
    if (op == OP_INDEX && is_led_by_data(arena, (*node)->args, 2)) return true;
  }
  return false;
}

static const Expr *poison_read(Rewrite *self, const Expr *expr, const Expr *const *args) {
  Ir *ir = self->ir;
  if (expr->op != OP_READ || !type_is_float(expr->type) ||
      !is_led_by_data(ir->arena, args, expr->count))
    return NULL;
  return simple(ir, OP_SELECT, tensor_holds(ir, expr->as.tensor, args), simple_like(ir, expr, args),
                ir_real(ir, expr->type, NAN));
}

Stage poison_bad_gathers(Compilation *c, const Stage *stage) {
  if (!c->faults.count) return *stage;
  Rewrite *poisoning = rewrite_create(c->ir);
  poisoning->after = poison_read;
  return stage_rewrite(poisoning, stage);
}
