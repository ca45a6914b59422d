// A callee's sizes, as expressions in its caller's. They are solved as a launch solves them.
#include "compiler/check/kernel_call.h"

#include "compiler/ir/linear.h"
#include "compiler/ir/print.h"

// Nothing is simplified, so that a result's shape is spelled as its caller would spell it.
const Expr *in_callers_sizes(const KernelCall *call, const Expr *size) {
  Checker *checker = call->checker;
  ExprMap images = {.arena = checker->arena};
  ExprList nodes = walk(checker->arena, size);
  count_steps(checker, nodes.count, call->statement->span);
  FOR_EACH (node, nodes) {
    const Expr *expr = *node, *args[2];
    for (int i = 0; i < expr->count; i++) args[i] = map_get(&images, expr->args[i]);
    map_put(&images, expr,
            expr->op == OP_SIZE
                ? call->sizes[expr->as.number]
                : ir_node(checker->ir, expr->op, expr->type, expr->as, expr->count, args));
  }
  CheckedOperand image = {OPERAND_SIZED, TYPE_I64, call->statement->value->span,
                          .expr = map_get(&images, size)};
  return require_size(checker, image, "a size");
}

ExprList parameter_shape(const KernelCall *call, const Parameter *parameter) {
  ExprList shape = {0};
  for (int d = 0; d < parameter->rank; d++)
    PUSH(call->checker->arena, shape, in_callers_sizes(call, parameter->shape[d]));
  return shape;
}

static GivenAxes *axes_of(const KernelCall *call, const Parameter *parameter) {
  return &call->axes[parameter->shape[parameter->axes]->as.number];
}

ExprList parameter_axes(const KernelCall *call, const Parameter *parameter) {
  if (parameter->axes < 0) return (ExprList){0};
  const GivenAxes *axes = axes_of(call, parameter);
  return axes->giver ? axes->extents : (ExprList){&call->sizes[axes - call->axes], 1, 1};
}

// ---- Ranks and axes

static bool has_rank(const KernelCall *call, const Parameter *parameter,
                     const CallArgument *argument, int rank, bool or_more) {
  Checker *checker = call->checker;
  if (argument->shape.count == rank || (or_more && argument->shape.count > rank)) return true;
  report_at(checker, argument->node->span,
            FORMAT(checker, "'%s' has rank %d%s for '%s', but this has rank %d", call->callee->name,
                   rank, or_more ? " or more" : "", parameter->name, argument->shape.count),
            NULL);
  return false;
}

static bool match_rank(const KernelCall *call, const Parameter *parameter,
                       const CallArgument *argument) {
  if (parameter->axes < 0) return has_rank(call, parameter, argument, parameter->rank, false);
  GivenAxes *axes = axes_of(call, parameter);
  int others = parameter->rank - 1;
  if (axes->giver || parameter->role == ROLE_OUTPUT)
    return has_rank(call, parameter, argument, others + (axes->giver ? axes->extents.count : 1),
                    false);
  if (!has_rank(call, parameter, argument, others, true)) return false;
  int end = parameter->axes + argument->shape.count - others;
  *axes = (GivenAxes){list_slice(argument->shape, parameter->axes, end), argument};
  return true;
}

// What the argument has for the parameter's dimension `d`.
static const Expr *extent_for(const KernelCall *call, const Parameter *parameter,
                              const CallArgument *argument, int d) {
  int more = argument->shape.count - parameter->rank;
  if (d == parameter->axes)
    return multiply_extents(call->checker, list_slice(argument->shape, d, d + 1 + more));
  return argument->shape.items[d > parameter->axes ? d + more : d];
}

// ---- Solving

// The one size of `dimension` that is not known, if it is linear in that; otherwise -1.
static int solvable_size(const KernelCall *call, const Expr *dimension) {
  ExprMap varying = {.arena = call->checker->arena};
  ExprList nodes = walk(varying.arena, dimension);
  count_steps(call->checker, nodes.count, call->statement->span);
  int unknown = -1;
  FOR_EACH (node, nodes) {
    const Expr *expr = *node;
    int degree = expr->op == OP_SIZE && !call->sizes[expr->as.number];
    if (degree && unknown >= 0) return -1;
    if (degree) unknown = expr->as.number;
    for (int i = 0; i < expr->count; i++) degree += map_get(&varying, expr->args[i]) != NULL;
    bool adds =
        !expr->count || expr->op == OP_ADD || expr->op == OP_SUBTRACT || expr->op == OP_NEGATE;
    if (!adds && degree > (expr->op == OP_MULTIPLY)) return -1;
    if (degree) map_put(&varying, expr, expr);
  }
  return unknown;
}

static const Expr *simplest(const KernelCall *call, Op op, const Expr *a, const Expr *b) {
  return simplest_size(call->checker, ir_op(call->checker->ir, op, a, b));
}

// Two points give the line.
static bool solve_dimension(KernelCall *call, const Expr *dimension, const Expr *extent) {
  int size = solvable_size(call, dimension);
  if (size < 0) return false;
  Ir *ir = call->checker->ir;
  call->sizes[size] = extent;
  if (dimension->op == OP_SIZE) return true;
  call->sizes[size] = ir_integer(ir, 0);
  const Expr *base = in_callers_sizes(call, dimension);
  call->sizes[size] = ir_integer(ir, 1);
  const Expr *slope = simplest(call, OP_SUBTRACT, in_callers_sizes(call, dimension), base);
  call->sizes[size] = NULL;
  if (is_integer(slope, 0)) return false;
  const Expr *rest = simplest(call, OP_SUBTRACT, extent, base);
  const Expr *exact = is_constant(slope) ? NULL : exact_quotient(ir, rest, slope);
  call->sizes[size] = exact ? exact : simplest(call, OP_FLOOR_DIVIDE, rest, slope);
  return true;
}

static bool solve_some(KernelCall *call, bool plain) {
  bool solved = false;
  const CallArgument *argument = call->arguments;
  FOR_EACH (parameter, call->callee->parameters) {
    for (int d = 0; d < parameter->rank && parameter->role != ROLE_OUTPUT; d++)
      if (!plain || parameter->shape[d]->op == OP_SIZE)
        solved =
            solve_dimension(call, parameter->shape[d], extent_for(call, parameter, argument, d)) ||
            solved;
    argument++;
  }
  return solved;
}

// ---- Requiring

static void require(const KernelCall *call, const Node *node, const Expr *found, const Expr *wanted,
                    const char *what) {
  require_of_sizes(call->checker, (Requirement){found, wanted, node->span, what});
}

static void require_shape(const KernelCall *call, const Parameter *parameter,
                          const CallArgument *argument) {
  Checker *checker = call->checker;
  ExprList shape = parameter_shape(call, parameter), axes = parameter_axes(call, parameter);
  for (int d = 0; d < parameter->rank; d++) {
    Text text = {.arena = checker->arena};
    text_printf(&text, "dimension %d of '%s' in this call of '%s'", d, parameter->name,
                call->callee->name);
    if (!argument->tensor) {
      require(call, argument->node, shape.items[d], NULL, text_string(&text));
      continue;
    }
    text_add(&text, " must be ");
    print_expr(&text, call->callee, parameter->shape[d]);
    require(call, argument->node, extent_for(call, parameter, argument, d), shape.items[d],
            text_string(&text));
  }
  for (int i = 0; argument->tensor && i < axes.count; i++)
    require(call, argument->node, argument->shape.items[parameter->axes + i], axes.items[i],
            FORMAT(checker, "axis %d of '%s' in this call of '%s' must be that of every '...%s'", i,
                   parameter->name, call->callee->name,
                   call->callee->sizes.items[parameter->shape[parameter->axes]->as.number]));
}

bool solve_call_sizes(KernelCall *call) {
  Checker *checker = call->checker;
  const Kernel *callee = call->callee;
  const Node *node = call->statement->value;
  int reports = checker->reports;
  for (int p = 0; p < callee->parameters.count; p++)
    if (call->arguments[p].tensor &&
        !match_rank(call, &callee->parameters.items[p], &call->arguments[p]))
      return false;
  solve_some(call, true);
  while (solve_some(call, false)) continue;
  for (int s = 0; s < callee->sizes.count; s++) {
    const char *name = callee->sizes.items[s];
    if (!call->sizes[s]) {
      report_at(checker, node->span,
                FORMAT(checker, "size '%s' is not given, and no input's shape decides it", name),
                FORMAT(checker, "add '%s = ...' after the arguments", name));
      return false;
    }
    require(call, node, call->sizes[s], NULL,
            FORMAT(checker, "size '%s' in this call of '%s'", name, callee->name));
  }
  FOR_EACH (own, callee->requirements)
    require(call, node, in_callers_sizes(call, own->found), NULL,
            FORMAT(checker, "%s in this call of '%s'", own->what, callee->name));
  for (int p = 0; p < callee->parameters.count; p++)
    require_shape(call, &callee->parameters.items[p], &call->arguments[p]);
  return checker->reports == reports;
}
