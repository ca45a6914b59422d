// A reduction as written becomes one node for each of its binders.
#include "compiler/check/checker.h"

#include "compiler/ir/combiner.h"

#include <string.h>

typedef enum { BODY_ANY, BODY_NUMBER, BODY_FLOAT, BODY_BOOL } BodyRule;

typedef struct {
  const char *name;
  Op op;
  BodyRule body;
  CheckedOperand (*build)(Checker *checker, int outer, CheckedOperand term,
                          Span span); // if `op` is not all
} Reduction;

static const Reduction reductions[] = {
    {"sum", OP_SUM, BODY_NUMBER, NULL},
    {"prod", OP_PRODUCT, BODY_NUMBER, NULL},
    {"mean", OP_SUM, BODY_FLOAT, mean_of},
    {"var", OP_SUM, BODY_FLOAT, variance},
    {"logsumexp", OP_SUM, BODY_FLOAT, log_sum_exp},
    {"max", OP_MAXIMUM, BODY_ANY, NULL},
    {"min", OP_MINIMUM, BODY_ANY, NULL},
    {"argmax", OP_ARGMAX, BODY_NUMBER, NULL},
    {"argmin", OP_ARGMIN, BODY_NUMBER, NULL},
    {"any", OP_MAXIMUM, BODY_BOOL, NULL},
    {"all", OP_MINIMUM, BODY_BOOL, NULL},
};

static const Reduction *reduction_named(const char *name) {
  for (int i = 0; i < COUNT_OF(reductions); i++)
    if (strcmp(reductions[i].name, name) == 0) return &reductions[i];
  return NULL;
}

bool is_reduction_name(const char *name) { return reduction_named(name); }

const char *reduction_name(int number) {
  return number < COUNT_OF(reductions) ? reductions[number].name : NULL;
}

static const Expr *convert_body(Checker *checker, const Reduction *reduction, CheckedOperand body) {
  if (!body.kind) return NULL;
  if (reduction->body == BODY_BOOL && body.type != TYPE_BOOL) {
    require_bool(checker, body, FORMAT(checker, "the body of '%s'", reduction->name));
    return NULL;
  }
  if (reduction->body == BODY_BOOL || reduction->body == BODY_ANY)
    return settle_type(checker, body).expr;
  Type type = common_type(checker, &body, 1, false);
  if (reduction->body == BODY_FLOAT && !type_is_float(type)) type = checker->default_float;
  return convert_to(checker, body, type);
}

static const Expr *reduce(Checker *checker, Op op, int level, const Expr *body, Span span) {
  const Expr *reduction = ir_op(checker->ir, op, checker->indices[level], body);
  return count_operation(checker, ir_locate(reduction, span), span);
}

static const Expr *range_length(Checker *checker, const Expr *index, Span span) {
  CheckedOperand length = typed(index_end(index));
  if (!is_integer(index_low(index), 0))
    length = operate_on(checker, OP_SUBTRACT, length, typed(index_low(index)), span);
  if (length.expr->range.low < 0)
    length = operate_on(checker, OP_MAX, length, integer_literal(0), span);
  return length.expr;
}

// How many points the indices from `outer` up run over.
static const Expr *count_terms(Checker *checker, int outer, Span span) {
  const Expr *count = range_length(checker, checker->indices[checker->levels - 1], span);
  for (int level = checker->levels - 2; level >= outer; level--) {
    if (count->needs & level_bit(level)) {
      count = reduce(checker, OP_SUM, level, count, span);
    } else {
      CheckedOperand length = typed(range_length(checker, checker->indices[level], span));
      count = operate_on(checker, OP_MULTIPLY, length, typed(count), span).expr;
    }
  }
  return count;
}

CheckedOperand reduce_levels(Checker *checker, Op op, int outer, CheckedOperand term, Span span) {
  for (int level = checker->levels - 1; level >= outer; level--)
    term = typed(reduce(checker, op, level, term.expr, span));
  return term;
}

CheckedOperand mean_of(Checker *checker, int outer, CheckedOperand term, Span span) {
  CheckedOperand sum = reduce_levels(checker, OP_SUM, outer, term, span);
  return operate_on(checker, OP_DIVIDE, sum, typed(count_terms(checker, outer, span)), span);
}

static CheckedOperand build(Checker *checker, const Reduction *reduction, int outer,
                            const Expr *body, Span span) {
  return reduction->build ? reduction->build(checker, outer, typed(body), span)
                          : reduce_levels(checker, reduction->op, outer, typed(body), span);
}

static const Reduction *find_reduction(Checker *checker, const Node *node) {
  const char *name = name_of(checker, node);
  const Reduction *reduction = reduction_named(name);
  const NameBinding *binding = find_binding(checker, node->name);
  const Node *second_binder = node->first->next->next;
  if (is_pattern_name(name))
    report_at(checker, name_span(checker, node), FORMAT(checker, "'%s' takes one argument", name),
              NULL);
  else if (!reduction)
    report_at(checker, name_span(checker, node), FORMAT(checker, "unknown reduction '%s'", name),
              binding && binding->kind == BINDING_TENSOR ? "to multiply, write '*' before the '('"
                                                         : suggest_reduction(checker, node));
  else if (checker->calls.count)
    report_at(checker, node->span, "a function may not hold a reduction",
              "reduce in the kernel, and pass the result to the function");
  else if (second_binder && combiner_of(reduction->op)->searches)
    report_at(checker, second_binder->span, FORMAT(checker, "'%s' takes one index", name),
              "run over a flat one, as in argmax[k < M * N](x[k // N, k % N])");
  else
    return reduction;
  return NULL;
}

CheckedOperand check_reduction(Checker *checker, const Node *node) {
  const Reduction *reduction = find_reduction(checker, node);
  if (!reduction) return FAULTY;
  const NameBinding *outer_scope = checker->innermost;
  int outer = checker->levels;
  bool sound = true;
  for (const Node *binder = node->first->next; binder; binder = binder->next)
    sound = check_binder(checker, binder, (Span){binder->span.end, node->span.end}, false) && sound;
  const Expr *body = convert_body(checker, reduction, check_expression(checker, node->first));
  CheckedOperand result =
      sound && body ? build(checker, reduction, outer, body, node->span) : FAULTY;
  checker->levels = outer;
  leave_scope(checker, outer_scope);
  return result;
}
