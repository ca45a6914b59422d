#include "compiler/transform/branches.h"

#include "compiler/ir/prove.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"

enum { SHORT_ROW = 4 };

// The first value of `row` at which the comparison differs from what it is at 0; else null.
static const Expr *turning_point(Ir *ir, const Expr *comparison, const Expr *row) {
  Linear gap;
  if (op_info[comparison->op].form != FORM_COMPARISON || comparison->uses != row->uses ||
      !gap_of_comparison(comparison, true, &gap) || gap.count != 1)
    return NULL;
  int64_t sign = linear_factor(&gap, row);
  if (sign != 1 && sign != -1) return NULL;
  const Expr *point = shifted(ir, scaled(ir, ir_integer(ir, gap.constant), -sign), sign < 0);
  return range_within(point->range, 1, index_end(row)->range.low - 1) ? point : NULL;
}

static Stage part_of(Ir *ir, const Stage *statement, const Expr *row, const Expr *low,
                     const Expr *end) {
  Reindexing to = reindexing_start(ir);
  FOR_EACH (index, statement->rows) {
    const Expr *part = *index == row ? ir_index(ir, row->as.number, low, end, row->name) : *index;
    reindexing_join(&to, &part, 1);
  }
  return reindexing_apply(&to, statement, to.indices.count);
}

// Whether a short row chooses between reductions over the same other rows.
static bool chooses_between_siblings(const Expr *choice, const Expr *row) {
  const Expr *first = choice->args[1], *second = choice->args[2];
  return choice->args[0]->uses == row->uses && is_constant(index_end(row)) &&
         row->range.high < SHORT_ROW && first->nesting && second->nesting && first->uses &&
         first->uses == second->uses && !(first->uses & row->uses);
}

// One store for each value of `row`, so that their reductions share what they read.
static Stage written_out(Ir *ir, const Stage *statement, const Expr *row) {
  Stage whole = {0};
  for (int64_t at = 0; at <= row->range.high; at++) {
    Stage part = part_of(ir, statement, row, ir_integer(ir, at), ir_integer(ir, at + 1));
    part = normalise_domain(ir, &part);
    if (!at) whole = part;
    for (int i = 0; at && i < part.stores.count; i++)
      PUSH(ir->arena, whole.stores, part.stores.items[i]);
  }
  return whole;
}

StageList split_at_branch(Ir *ir, const Stage *statement) {
  StageList parts = {0};
  FOR_EACH (store, statement->stores) {
    // The second part could read what the first has overwritten.
    if (store->indices.count > statement->rows.count || (store->target && store->target->previous))
      return parts;
  }
  const Expr *value = statement->stores.items[0].value;
  ExprList nodes = walk_all(ir->arena, &value, value->nesting > 0, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    if ((*node)->op != OP_SELECT || !(*node)->nesting) continue;
    FOR_EACH (row, statement->rows) {
      if (chooses_between_siblings(*node, *row)) {
        PUSH(ir->arena, parts, written_out(ir, statement, *row));
        return parts;
      }
      const Expr *point = turning_point(ir, (*node)->args[0], *row);
      if (!point) continue;
      PUSH(ir->arena, parts, part_of(ir, statement, *row, index_low(*row), point));
      PUSH(ir->arena, parts, part_of(ir, statement, *row, point, index_end(*row)));
      return parts;
    }
  }
  return parts;
}
