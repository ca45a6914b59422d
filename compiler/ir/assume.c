#include "compiler/ir/assume.h"

#include "compiler/ir/prove.h"

static void add_gaps(Ir *ir, Assumptions *known, const Expr *condition, bool holds, int depth) {
  if (known->count == MAX_GAPS || depth == MAX_GAPS) return;
  const Expr *const *args = condition->args;
  Op op = condition->op;
  Linear *gap = &known->gaps[known->count];
  if (op == OP_NOT) {
    add_gaps(ir, known, args[0], !holds, depth + 1);
  } else if (holds ? op == OP_AND || op == OP_BIT_AND : op == OP_OR || op == OP_BIT_OR) {
    add_gaps(ir, known, args[1], holds, depth + 1);
    add_gaps(ir, known, args[0], holds, depth + 1);
  } else if (op == (holds ? OP_NOT_EQUAL : OP_EQUAL) && !type_is_float(args[0]->type)) {
    bool rising = prove_ordered(ir, args[0], 0, args[1]);
    if (rising || prove_ordered(ir, args[1], 0, args[0]))
      known->count += gap_between(args[!rising], 1, args[rising], gap);
  } else {
    known->count += gap_of_comparison(condition, holds, gap);
  }
}

void assume(Ir *ir, Assumptions *known, const Expr *condition, bool holds) {
  known->needs |= condition->needs;
  add_gaps(ir, known, condition, holds, 0);
}

bool is_implied(Ir *ir, const Assumptions *known, const Expr *comparison, bool holds) {
  Linear wanted;
  if (!gap_of_comparison(comparison, holds, &wanted)) return false;
  for (int i = 0; i < known->count; i++) {
    Linear slack = wanted;
    if (linear_add(&slack, &known->gaps[i], -1) && prove_not_negative(ir, &slack)) return true;
  }
  return false;
}
