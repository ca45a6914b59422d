// What is known of a value from its operands and the tensors that it reads.
#include "compiler/gradient/derivation.h"

#include "compiler/ir/assume.h"
#include "compiler/ir/roots.h"

enum { MOST_VISITS = 64 }; // to prove the reads under one choice

// Each node under `root` that `known` lacks, operands first.
static bool is_unknown(const Expr *expr, const void *known) { return !map_get(known, expr); }

static ExprList unknown_nodes(Arena *arena, const ExprMap *known, const Expr *root) {
  return map_get(known, root) ? (ExprList){0} : walk_all(arena, &root, 1, is_unknown, known);
}

static void remember(ExprMap *known, const Expr *expr, int value) {
  map_put(known, expr, arena_copy(known->arena, &value, sizeof value));
}

static int recall(const ExprMap *known, const Expr *expr) {
  return *(const int *)map_get(known, expr);
}

static bool is_singular(const Expr *expr) {
  static const bool is_tame[OP_COUNT] = {
      [OP_RELU] = true,  [OP_DETACH] = true, [OP_SIGMOID] = true, [OP_TANH] = true,
      [OP_ERF] = true,   [OP_ERFC] = true,   [OP_SIN] = true,     [OP_COS] = true,
      [OP_ATAN] = true,  [OP_FLOOR] = true,  [OP_CEIL] = true,    [OP_TRUNC] = true,
      [OP_ROUND] = true, [OP_FMA] = true,    [OP_COPYSIGN] = true};
  if (expr->op == OP_DIVIDE) return expr->args[1]->needs || expr->args[1]->op == OP_READ;
  return op_info[expr->op].form == FORM_MATH && !is_tame[expr->op] && expr->args[0]->op != OP_CAST;
}

static int traits_of_read(Derivation *d, const Expr *read) {
  int traits = variable_of(read->as.tensor)->traits;
  for (int i = 0; i < read->count; i++) traits |= recall(&d->traits, read->args[i]);
  return traits;
}

static bool is_inside_given(Ir *ir, const Assumptions *known, const Expr *read) {
  ExprList conditions = conjuncts_of(ir->arena, stays_inside(ir, read));
  FOR_EACH (condition, conditions)
    if (!is_true(*condition) && !is_implied(ir, known, *condition, true)) return false;
  return !(variable_of(read->as.tensor)->traits & HAS_UNPROVEN_READ);
}

// Whether the choices in `expr` keep its reads inside their tensors, as a concatenation's do.
static bool guards_its_reads(Derivation *d, Assumptions *known, const Expr *expr, int *visits) {
  if (++*visits > MOST_VISITS || expr->op == OP_PICK || is_reduction(expr) ||
      (expr->op == OP_READ && !is_inside_given(d->ir, known, expr)))
    return false;
  for (int i = 0, outer = known->count; i < expr->count; i++, known->count = outer) {
    if (!(recall(&d->traits, expr->args[i]) & HAS_UNPROVEN_READ)) continue;
    if (expr->op == OP_SELECT && i) assume(d->ir, known, expr->args[0], i == 1);
    if (!guards_its_reads(d, known, expr->args[i], visits)) return false;
  }
  return true;
}

static int traits_of_node(Derivation *d, const Expr *expr) {
  if (expr->op == OP_INDEX) return 0;
  if (expr->op == OP_READ)
    return traits_of_read(d, expr) | (is_true(stays_inside(d->ir, expr)) ? 0 : HAS_UNPROVEN_READ);
  if (is_pad(d->ir, expr))
    return traits_of_read(d, expr->args[1]) | recall(&d->traits, expr->args[2]);
  int traits = is_singular(expr) ? HAS_SINGULARITY : 0;
  if (expr->op == OP_PICK &&
      !(expr->args[0]->range.low >= 0 && expr->args[0]->range.high < expr->args[1]->range.low))
    traits |= HAS_UNPROVEN_READ;
  if (is_reduction(expr))
    traits |= HAS_REDUCTION | recall(&d->traits, index_low(reduction_index(expr))) |
              recall(&d->traits, index_end(reduction_index(expr)));
  for (int i = is_reduction(expr); i < expr->count; i++)
    traits |= recall(&d->traits, expr->args[i]);
  if (expr->op != OP_SELECT || !(traits & HAS_UNPROVEN_READ)) return traits;
  Assumptions known;
  assume_nothing(&known);
  return guards_its_reads(d, &known, expr, &(int){0}) ? traits & ~HAS_UNPROVEN_READ : traits;
}

int traits_of(Derivation *d, const Expr *expr) {
  ExprList nodes = unknown_nodes(d->arena, &d->traits, expr);
  FOR_EACH (node, nodes)
    if (!map_get(&d->traits, *node)) remember(&d->traits, *node, traits_of_node(d, *node));
  return recall(&d->traits, expr);
}

void find_traits(Derivation *d, Variable *variable) {
  const Tensor *tensor = &variable->is;
  variable->is_reduced = tensor->kind == TENSOR_FINAL;
  if (!tensor->value) return;
  variable->traits = traits_of(d, tensor->value);
  if (tensor->kind == TENSOR_UPDATED) {
    variable->traits |= variable_of(tensor->previous)->traits | HAS_REDUCTION;
    variable->is_reduced = true;
  }
  // All of any other tensor is worked out, so no read of it can be the first to find a fault.
  if (tensor->kind != TENSOR_LET) variable->traits &= ~HAS_UNPROVEN_READ;
  ExprList nodes = walk_all(d->arena, &tensor->value, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes)
    if ((*node)->uses == levels_of(tensor->indices))
      variable->is_reduced |= is_reduction(*node) || ((*node)->op == OP_READ &&
                                                      variable_of((*node)->as.tensor)->is_reduced);
}

static bool is_node_active(Derivation *d, const Expr *expr) {
  if (!type_is_float(expr->type)) return false;
  if (expr->op == OP_SCALAR) return d->parameters[expr->as.number]->is_active;
  if (expr->op == OP_READ) {
    const Variable *read = variable_of(expr->as.tensor);
    return read->is_active && !read->is_bypassed;
  }
  if (is_reduction(expr)) return recall(&d->activity, reduction_body(expr));
  if (expr->op != OP_CAST && expr->op != OP_SELECT && !has_rule(expr->op)) return false;
  for (int i = 0; i < expr->count; i++)
    if (recall(&d->activity, expr->args[i])) return true;
  return false;
}

bool is_active(Derivation *d, const Expr *expr) {
  ExprList nodes = unknown_nodes(d->arena, &d->activity, expr);
  FOR_EACH (node, nodes)
    if (!map_get(&d->activity, *node)) remember(&d->activity, *node, is_node_active(d, *node));
  return recall(&d->activity, expr);
}

static bool is_tensor_active(Derivation *d, const Tensor *tensor) {
  if (variable_of(tensor)->is_shift) return false;
  FOR_EACH (homogeneity, variable_of(tensor)->homogeneities)
    if (variable_of(homogeneity->source->as.tensor)->is_active) return true;
  return (tensor->value && is_active(d, tensor->value)) ||
         (tensor->previous && variable_of(tensor->previous)->is_active);
}

void find_activity(Derivation *d) {
  const Kernel *kernel = d->forward.kernel;
  for (int p = 0; p < kernel->parameters.count; p++)
    if (d->parameters[p]) d->parameters[p]->is_active = d->request->chosen[p];
  // What a pass makes active is so in the next, too.
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    d->activity = (ExprMap){.arena = d->arena};
    FOR_EACH (tensor, kernel->tensors) {
      if ((*tensor)->kind != TENSOR_INPUT)
        variable_of(*tensor)->is_active |= is_tensor_active(d, *tensor);
      if ((*tensor)->kind != TENSOR_FINAL) continue;
      Variable *carried = variable_of((*tensor)->previous);
      if (carried->is_active || !variable_of(carried->is.next)->is_active) continue;
      has_grown = carried->is_active = variable_of(*tensor)->is_active = true;
    }
  }
}
