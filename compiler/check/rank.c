// A maximum or minimum with a rank. It is checked as the plain reduction, whose nest of binders
// then becomes one index.
#include "compiler/check/checker.h"

#include "compiler/ir/combiner.h"
#include "compiler/ir/walk.h"

#include <string.h>

static const Expr *image_of(const ExprMap *images, const Expr *expr) {
  const Expr *image = map_get(images, expr);
  return image ? image : expr;
}

static const Expr *with_operands(Ir *ir, ExprMap *images, const Expr *expr) {
  const Expr *const *old = expr->args;
  const Expr **args = NEW_ARRAY(ir->arena, const Expr *, expr->count);
  if (is_reduction(expr)) map_put(images, old[0], with_operands(ir, images, old[0]));
  for (int i = 0; i < expr->count; i++) args[i] = image_of(images, old[i]);
  const Expr *rebuilt = ir_node(ir, expr->op, expr->type, expr->as, expr->count, args);
  return ir_locate(ir_name(rebuilt, expr->name), expr->span);
}

// `root` with the `images` of the indices at `levels`. Nothing is simplified, since that could drop
// a bounds error.
static const Expr *with_images(Ir *ir, ExprMap *images, Levels levels, const Expr *root) {
  ExprList nodes = walk(ir->arena, root);
  FOR_EACH (node, nodes)
    if ((*node)->needs & levels && !map_get(images, *node))
      map_put(images, *node, with_operands(ir, images, *node));
  return image_of(images, root);
}

static const Expr *at_least_0(Ir *ir, const Expr *count) {
  return count->range.low >= 0 ? count : ir_op(ir, OP_MAX, count, ir_integer(ir, 0));
}

static const Expr *extent_of(Ir *ir, const Expr *index) {
  const Expr *low = index_low(index), *end = index_end(index);
  return at_least_0(ir, is_integer(low, 0) ? end : ir_op(ir, OP_SUBTRACT, end, low));
}

static const Expr *offset_by(Ir *ir, const Expr *low, const Expr *offset) {
  return is_integer(low, 0) ? offset : ir_op(ir, OP_ADD, low, offset);
}

// One reduction for `outer` and the one that is its body. Where the inner range varies, it is
// padded to its longest with terms that come last in the order, and equal what a rank past the end
// gives.
static const Expr *join_binders(Ir *ir, const Expr *outer, const Expr *inner) {
  const Expr *a = reduction_index(outer), *b = reduction_index(inner);
  const Expr *extent = extent_of(ir, b);
  bool varies = extent->needs & a->uses;
  const Expr *width = varies ? at_least_0(ir, ir_op(ir, OP_MAXIMUM, a, extent)) : extent;
  const Expr *count = ir_op(ir, OP_MULTIPLY, extent_of(ir, a), width);
  const Expr *flat = ir_index(ir, a->as.number, ir_integer(ir, 0), count, a->name);
  const Expr *across = ir_op(ir, OP_MODULO, flat, width);

  ExprMap images = {.arena = ir->arena};
  Levels levels = a->uses | b->uses;
  map_put(&images, a, offset_by(ir, index_low(a), ir_op(ir, OP_FLOOR_DIVIDE, flat, width)));
  map_put(&images, b, offset_by(ir, with_images(ir, &images, levels, index_low(b)), across));
  const Expr *term = with_images(ir, &images, levels, reduction_body(inner));
  if (varies) {
    const Expr *exists = ir_op(ir, OP_LESS, across, with_images(ir, &images, levels, extent));
    term = ir_op(ir, OP_SELECT, exists, term, identity_of(ir, outer->op, term->type));
  }
  return ir_op(ir, outer->op, flat, term);
}

static const Expr *with_one_binder(Ir *ir, const Expr *nest, int binders) {
  if (binders == 1) return nest;
  return join_binders(ir, nest, with_one_binder(ir, reduction_body(nest), binders - 1));
}

static Op ranked_form(const char *name) {
  for (Op op = 0; op < OP_COUNT; op++)
    if (combiner_of(op)->has_rank && strcmp(op_info[op].spelling, name) == 0) return op;
  return OP_COUNT;
}

CheckedOperand check_ranked(Checker *checker, const Node *node) {
  const Node *plain = node->first, *second = plain->next;
  const char *name = name_of(checker, plain);
  Op op = ranked_form(name);
  CheckedOperand nest = check_reduction(checker, plain);
  if (!nest.kind) return FAULTY;
  if (op == OP_COUNT)
    return report_at(checker, second->span, FORMAT(checker, "'%s' takes no rank", name),
                     "only max, min, argmax and argmin have a second argument");
  if (second->next)
    return report_at(checker, second->next->span,
                     FORMAT(checker, "'%s' takes a term and one rank", name), NULL);
  const Expr *rank = require_integer(checker, check_expression(checker, second), "a rank");
  if (!rank) return FAULTY;
  const Expr *one = with_one_binder(checker->ir, nest.expr, node_count(plain->first->next));
  const Expr *ranked = ir_op(checker->ir, op, reduction_index(one), reduction_body(one), rank);
  return typed(count_operation(checker, ir_locate(ranked, node->span), node->span));
}
