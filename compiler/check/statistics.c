// `logsumexp` and `var`, built from sums and maxima in the forms that the planner takes in one
// pass, splits into parts and fuses into products and attention.
#include "compiler/check/checker.h"

static CheckedOperand operate_on_one(Checker *checker, Op op, CheckedOperand operand, Span span) {
  return operate(checker, op, &operand, span);
}

// The result does not depend on the maximum that it is taken against, so that has no gradient.
CheckedOperand log_sum_exp(Checker *checker, int outer, CheckedOperand term, Span span) {
  CheckedOperand top = reduce_levels(checker, OP_MAXIMUM, outer, term, span);
  top = typed(ir_op(checker->ir, OP_DETACH, top.expr));
  CheckedOperand weight =
      operate_on_one(checker, OP_EXP, operate_on(checker, OP_SUBTRACT, term, top, span), span);
  CheckedOperand total = reduce_levels(checker, OP_SUM, outer, weight, span);
  CheckedOperand finite =
      operate_on(checker, OP_ADD, top, operate_on_one(checker, OP_LOG, total, span), span);
  return choose_side(checker, operate_on_one(checker, OP_IS_INF, top, span), top, finite, span);
}

CheckedOperand variance(Checker *checker, int outer, CheckedOperand term, Span span) {
  CheckedOperand gap =
      operate_on(checker, OP_SUBTRACT, term, mean_of(checker, outer, term, span), span);
  return mean_of(checker, outer, operate_on(checker, OP_MULTIPLY, gap, gap, span), span);
}
