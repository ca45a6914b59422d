#include "compiler/transform/roll.h"

#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"

// How far `expr` rolls `row`, or null if it is no roll of it.
static const Expr *distance_rolled(Ir *ir, const Expr *expr, const Expr *row) {
  if (expr->op != OP_MODULO || expr->uses != row->uses || expr->args[1] != index_end(row))
    return NULL;
  const Expr *distance = minus(ir, expr->args[0], row);
  return is_known_at_launch(ir->arena, distance) ? distance : NULL;
}

typedef struct {
  const Expr *row, *roll;
} Search;

// A reduction that does not use the row may bind an index that is the same node.
static bool leads_to_the_row(const Expr *expr, const void *context) {
  const Search *search = context;
  return expr != search->roll && (expr->uses & search->row->uses);
}

// The roll through which alone the reductions see `row`, or null.
static const Expr *roll_of(Ir *ir, ExprList reductions, const Expr *row) {
  ExprList nodes = walk_all(ir->arena, reductions.items, reductions.count, leads_to_the_row,
                            &(Search){row, NULL});
  FOR_EACH (node, nodes) {
    if (!distance_rolled(ir, *node, row)) continue;
    ExprList others = walk_all(ir->arena, reductions.items, reductions.count, leads_to_the_row,
                               &(Search){row, *node});
    return list_holds(&others, row) ? NULL : *node;
  }
  return NULL;
}

bool roll_the_store(Ir *ir, const Stage *statement, Stage *rolled) {
  const Store *store = statement->stores.items;
  if (!store->value->nesting || store->mode != STORE_SET || store->target->previous ||
      store->indices.count > statement->rows.count)
    return false;
  ExprList outer = walk_all(ir->arena, &store->value, 1, outside_reductions, NULL),
           reductions = {0};
  FOR_EACH (node, outer)
    if (is_reduction(*node)) PUSH(ir->arena, reductions, *node);
  ExprList rolls = {0};
  Rewrite *with = rewrite_create(ir);
  FOR_EACH (row, statement->rows) {
    const Expr *roll = roll_of(ir, reductions, *row);
    if (!roll) continue;
    PUSH(ir->arena, rolls, roll);
    with->images[(*row)->as.number] =
        simple(ir, OP_MODULO, minus(ir, *row, distance_rolled(ir, roll, *row)), index_end(*row));
  }
  if (!rolls.count) return false;
  FOR_EACH (roll, rolls)
    rewrite_as(with, *roll, statement->rows.items[__builtin_ctzll((*roll)->uses)]);
  *rolled = stage_rewrite(with, statement);
  return true;
}
