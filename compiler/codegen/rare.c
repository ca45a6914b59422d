#include "compiler/codegen/rare.h"

#include "compiler/ir/range.h"
#include "compiler/ir/rewrite.h"
#include "compiler/ir/simplify.h"

enum { FEWEST_LANES = 8, SHORTEST_ROW = 4096, MOST_NODES = 64 };

// The condition that no lane meets `equality`, if one side counts the lanes of a long row and the
// other is the same for all; else null.
static const Expr *no_lane_meets(Ir *ir, const Expr *equality, const Expr *lane) {
  for (int side = 0; side < 2; side++) {
    const Expr *place = equality->args[side], *wanted = equality->args[!side];
    if (wanted->uses & lane->uses || place->range.high < SHORTEST_ROW ||
        !range_fits(place->range, TYPE_I32))
      continue;
    const Expr *first = substitute(ir, place, lane, index_low(lane));
    if (minus(ir, place, first) != lane) continue;
    return simple(ir, OP_OR, below(ir, wanted, first),
                  below(ir, plus(ir, first, ir_integer(ir, lane->range.high)), wanted));
  }
  return NULL;
}

const Expr *without_rare_choices(Ir *ir, ExprList values, ExprList lanes) {
  if (lanes.count != 1 || lanes.items[0]->range.high + 1 < FEWEST_LANES) return NULL;
  const Expr *lane = lanes.items[0], *is_usual = ir_bool(ir, true);
  ExprList nodes = walk_all(ir->arena, values.items, values.count, outside_reductions, NULL);
  Rewrite *usual = rewrite_create(ir);
  bool picks_an_element = false;
  FOR_EACH (node, nodes) {
    const Expr *equality = *node;
    if (equality->nesting || nodes.count > MOST_NODES) return NULL;
    if (equality->op != OP_EQUAL || equality->args[0]->type != TYPE_I64) continue;
    bool is_per_lane = equality->uses & lane->uses;
    const Expr *fails =
        is_per_lane ? no_lane_meets(ir, equality, lane) : simple(ir, OP_NOT, equality);
    if (!fails) continue;
    picks_an_element |= is_per_lane;
    is_usual = both(ir, is_usual, fails);
    rewrite_as(usual, equality, ir_bool(ir, false));
  }
  if (!picks_an_element) return NULL;
  FOR_EACH (value, values) *value = rewrite(usual, *value);
  return is_usual;
}
