#include "compiler/transform/widen.h"

#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/rows.h"

typedef struct {
  const Stage *stage;
  const Expr *column;
} StageWidening;

static bool lacks_rows(const StageWidening *widening, const Expr *expr) {
  Levels rows = stage_row_levels(widening->stage);
  return is_reduction(expr) && expr->needs != rows && !(expr->needs & ~rows);
}

static bool has_column_range(const StageWidening *widening, const Expr *reduction) {
  const Expr *index = reduction_index(reduction);
  return index_low(index) == index_low(widening->column) &&
         index_end(index) == index_end(widening->column);
}

// A widened reduction needs more levels, which no other reduction around it may have bound.
static bool can_widen(Ir *ir, const StageWidening *widening) {
  bool has_any = false;
  ExprList nodes = stage_nodes(ir->arena, widening->stage);
  FOR_EACH (node, nodes) {
    if (!is_reduction(*node)) continue;
    if (has_column_range(widening, *node))
      has_any |= lacks_rows(widening, *node);
    else if ((*node)->nesting > 1 || !is_short_reduction(ir, *node))
      return false;
  }
  return has_any;
}

static const Expr *widen(Rewrite *self, const Expr *expr) {
  const StageWidening *widening = self->context;
  Ir *ir = self->ir;
  if (self->outer || !lacks_rows(widening, expr) || !has_column_range(widening, expr)) return NULL;
  const Expr *old = reduction_index(expr);
  Rewrite *inner = arena_copy(ir->arena, self, sizeof *self);
  inner->done = (ExprMap){.arena = ir->arena};
  inner->outer = self;
  inner->bound = old->uses;
  inner->images[old->as.number] = widening->column;
  const Expr *term = rewrite(inner, reduction_body(expr));
  FOR_EACH (row, widening->stage->rows)
    if (!((*row)->uses & (expr->needs | term->needs)))
      term =
          ir_node(ir, OP_REPEAT, term->type, (Payload){.bits = 0}, 2, (const Expr *[]){term, *row});
  return ir_name(simple(ir, expr->op, widening->column, term), expr->name);
}

Stage widen_reductions(Ir *ir, const Stage *stage) {
  ExprList columns = stage_columns(ir->arena, stage);
  if (columns.count != 1) return *stage;
  StageWidening widening = {stage, columns.items[0]};
  if (!can_widen(ir, &widening)) return *stage;
  Rewrite *with = rewrite_create(ir);
  with->context = &widening;
  with->before = widen;
  return stage_rewrite(with, stage);
}

Stage widen_ragged_reductions(Ir *ir, const Stage *stage) {
  if (stage->rows.count < 2) return *stage;
  ExprList columns = stage_columns(ir->arena, stage);
  bool is_ragged = columns.count == 1 && is_led_by_data(ir->arena, columns.items[0]->args, 2);
  return is_ragged ? widen_reductions(ir, stage) : *stage;
}
