#include "compiler/specialise/fault.h"

#include "compiler/ir/assume.h"
#include "compiler/ir/print.h"
#include "compiler/ir/prove.h"
#include "compiler/ir/simplify.h"

struct FaultSite {
  const Tensor *tensor; // null for a table
  Span span;
  bool writes;
};

// ---- Building. Null stands for no fault.

static const Expr *fault_number(Ir *ir, int number) {
  return ir_constant(ir, TYPE_U32, (Value){.integer = number});
}

static const Expr *latest_fault(const Faults *faults) {
  return fault_number(faults->c->ir, faults->c->facts->earlier_faults + faults->sites.count);
}

static const Expr *or_none(Ir *ir, const Expr *fault) {
  return fault ? fault : fault_number(ir, 0);
}

static const Expr *either(Ir *ir, const Expr *a, const Expr *b) {
  return a && b && a != b ? ir_op(ir, OP_MAX, a, b) : a ? a : b;
}

// The cause is reported rather than what follows from it.
static const Expr *first_of(Ir *ir, const Expr *cause, const Expr *effect) {
  if (!cause || !effect) return either(ir, cause, effect);
  return ir_op(ir, OP_SELECT, ir_op(ir, OP_NOT_EQUAL, cause, fault_number(ir, 0)), cause, effect);
}

static const Expr *guarded(Faults *faults, const Expr *condition, const Expr *yes, const Expr *no) {
  Ir *ir = faults->c->ir;
  if (yes == no) return yes;
  const Expr *select = ir_op(ir, OP_SELECT, condition, or_none(ir, yes), or_none(ir, no));
  map_put(&faults->guards, select, select);
  return select;
}

static const Expr *access_fault(Faults *faults, const ExprMap *known, struct FaultSite site,
                                const Expr *const *subscripts) {
  Ir *ir = faults->c->ir;
  const Tensor *tensor = site.tensor,
               *inherited = site.writes ? NULL : faults->of_lets[tensor->number];
  const Expr *fault = inherited ? ir_read(ir, inherited, subscripts) : NULL;
  const Expr *cause = NULL, *inside = NULL;
  for (int i = 0; i < tensor->rank; i++) {
    const Expr *at = subscripts[i];
    cause = either(ir, cause, map_get(known, at));
    if (at->op == OP_INDEX && is_integer(index_low(at), 0) && index_end(at) == tensor->shape[i])
      continue;
    const Expr *within = ir_op(ir, OP_AND, ir_op(ir, OP_GREATER_EQUAL, at, ir_integer(ir, 0)),
                               ir_op(ir, OP_LESS, at, tensor->shape[i]));
    inside = inside ? ir_op(ir, OP_AND, inside, within) : within;
  }
  if (inside) {
    PUSH(ir->arena, faults->sites, site);
    fault = guarded(faults, inside, fault, latest_fault(faults));
  }
  return first_of(ir, cause, fault);
}

static const Expr *pick_fault(Faults *faults, const Expr *pick) {
  Ir *ir = faults->c->ir;
  const Expr *inside =
      ir_op(ir, OP_AND, ir_op(ir, OP_GREATER_EQUAL, pick->args[0], ir_integer(ir, 0)),
            ir_op(ir, OP_LESS, pick->args[0], pick->args[1]));
  PUSH(ir->arena, faults->sites, (struct FaultSite){.span = pick->span});
  return guarded(faults, inside, NULL, latest_fault(faults));
}

static const Expr *range_fault(Ir *ir, const ExprMap *known, const Expr *index) {
  return either(ir, map_get(known, index_low(index)), map_get(known, index_end(index)));
}

// Whether `fault` is 0 wherever `cause` is, as that of a log-sum-exp's total is wherever that of
// its maximum is. `part` is the piece of the cause that stands where `fault` does.
static bool adds_nothing(const Expr *fault, const Expr *cause, const Expr *part, int depth) {
  enum { DEEPEST = 6 }; // this walks a DAG as if it were a tree
  if (fault == cause || fault == part) return true;
  if (depth++ == DEEPEST) return false;
  const Expr *const *args = fault->args;
  if (fault->op == OP_MAX)
    return adds_nothing(args[0], cause, part, depth) && adds_nothing(args[1], cause, part, depth);
  if (fault->op != part->op || !fault->count || args[0] != part->args[0]) return false;
  if (fault->op == OP_MAXIMUM)
    return !(cause->needs & level_bit(args[0]->as.number)) &&
           adds_nothing(args[1], cause, part->args[1], depth);
  return fault->op == OP_SELECT && args[1] == part->args[1] &&
         adds_nothing(args[2], cause, part->args[2], depth);
}

static const Expr *beyond(const Expr *cause, const Expr *fault) {
  return cause && fault && adds_nothing(fault, cause, cause, 0) ? NULL : fault;
}

static const Expr *node_fault(Faults *faults, const ExprMap *known, const Expr *expr) {
  Ir *ir = faults->c->ir;
  const Expr *const *args = expr->args;
  if (expr->op == OP_INDEX) return NULL;
  if (expr->op == OP_READ)
    return access_fault(faults, known, (struct FaultSite){expr->as.tensor, expr->span, false},
                        args);
  if (is_reduction(expr)) {
    const Expr *term = map_get(known, reduction_body(expr));
    const Expr *rank = is_ranked(expr) ? map_get(known, rank_of(expr)) : NULL;
    return first_of(ir, either(ir, rank, range_fault(ir, known, args[0])),
                    term ? ir_op(ir, OP_MAXIMUM, args[0], term) : NULL);
  }
  const Expr *of[3] = {0};
  for (int i = 0; i < expr->count; i++) of[i] = map_get(known, args[i]);
  switch (expr->op) {
  case OP_SELECT: // a side need not repeat the condition's fault, as a table's choices would
    return first_of(ir, of[0],
                    guarded(faults, args[0], beyond(of[0], of[1]), beyond(of[0], of[2])));
  case OP_PICK: return first_of(ir, of[0], pick_fault(faults, expr));
  case OP_AND: return first_of(ir, of[0], guarded(faults, args[0], of[1], NULL));
  case OP_OR: return first_of(ir, of[0], guarded(faults, args[0], NULL, of[1]));
  default: return either(ir, either(ir, of[0], of[1]), of[2]);
  }
}

const Expr *statement_fault(Faults *faults, const Tensor *statement, int *index_count) {
  Ir *ir = faults->c->ir;
  *index_count = statement->indices.count;
  ExprMap known = {.arena = ir->arena};
  ExprList roots = statement_roots(ir->arena, statement);
  ExprList nodes = walk_all(ir->arena, roots.items, roots.count, NULL, NULL);
  FOR_EACH (node, nodes) {
    const Expr *fault = node_fault(faults, &known, *node);
    if (fault) map_put(&known, *node, fault);
  }
  const Expr *fault = map_get(&known, statement->value);
  if (statement->kind != TENSOR_UPDATED) return or_none(ir, fault);

  struct FaultSite site = {statement, statement->span, true};
  fault = either(ir, fault, access_fault(faults, &known, site, statement->subscripts));
  fault = first_of(ir, map_get(&known, statement->condition),
                   guarded(faults, statement->condition, fault, NULL));
  // A range can fault where it has no point, so its check stands outside it.
  for (int i = statement->indices.count - 1; i >= 0; i--) {
    const Expr *cause = range_fault(ir, &known, statement->indices.items[i]);
    for (; cause && *index_count > i; --*index_count)
      if (fault) fault = ir_op(ir, OP_MAXIMUM, statement->indices.items[*index_count - 1], fault);
    fault = first_of(ir, cause, fault);
  }
  return or_none(ir, fault);
}

// ---- Using guards

// In a chain of choices, each guard would otherwise look through the faults of all before it.
enum { MOST_GUARDED_NODES = 256 };

static const Expr *settle_comparison(Rewrite *self, const Expr *expr) {
  const Assumptions *known = self->context;
  if (!self->outer && self->done.count > MOST_GUARDED_NODES) return expr;
  if (!self->outer && expr->type != TYPE_U32 && expr->type != TYPE_BOOL) return expr;
  if (op_info[expr->op].form != FORM_COMPARISON) return NULL;
  for (const Rewrite *scope = self; scope->outer; scope = scope->outer)
    if (scope->bound & known->needs) return NULL;
  if (is_implied(self->ir, known, expr, true)) return ir_bool(self->ir, true);
  return is_implied(self->ir, known, expr, false) ? ir_bool(self->ir, false) : NULL;
}

static const Expr *under_guard(Ir *ir, const Expr *fault, const Expr *condition, bool holds) {
  if (is_constant(fault)) return fault;
  Assumptions known;
  assume_nothing(&known);
  assume(ir, &known, condition, holds);
  Rewrite settling = {
      .ir = ir, .context = &known, .before = settle_comparison, .done.arena = ir->arena};
  return known.count ? rewrite(&settling, fault) : fault;
}

// Whether `expr` is what first_of makes.
static bool is_first_of(const Expr *expr) {
  const Expr *test = expr->op == OP_SELECT && expr->type == TYPE_U32 ? expr->args[0] : NULL;
  return test && test->op == OP_NOT_EQUAL && test->args[0] == expr->args[1] &&
         is_integer(test->args[1], 0);
}

static bool is_0_only_with_its_parts(const Expr *fault, const void *context) {
  (void)context;
  return fault->op == OP_MAX || is_first_of(fault);
}

static const Expr *drop_absent(Rewrite *self, const Expr *expr, const Expr *const *args) {
  if (expr->type != TYPE_U32 || !expr->count) return NULL;
  const Expr *fault = simple_like(self->ir, expr, args);
  for (const Rewrite *scope = self; scope->outer; scope = scope->outer)
    if (scope->bound & fault->needs) return fault;
  return list_holds(self->context, fault) ? fault_number(self->ir, 0) : fault;
}

// An effect counts only where its cause has no fault, so it need not look for those again. The two
// passes of a softmax then have one check between them, which does not wait for the maximum.
static const Expr *beyond_cause(Ir *ir, const Expr *effect, const Expr *cause) {
  ExprList absent = walk_all(ir->arena, &cause, 1, is_0_only_with_its_parts, NULL);
  Rewrite dropping = {.ir = ir, .context = &absent, .after = drop_absent, .done.arena = ir->arena};
  return rewrite(&dropping, effect);
}

const Expr *narrow_fault(const Faults *faults, const Expr *expr, const Expr *const *args) {
  Ir *ir = faults->c->ir;
  if (is_first_of(expr) && args[1]->nesting && args[2]->nesting) {
    const Expr *effect = beyond_cause(ir, args[2], args[1]);
    return is_integer(effect, 0) ? args[1] : simple(ir, OP_SELECT, args[0], args[1], effect);
  }
  if (expr->op != OP_SELECT || !map_get(&faults->guards, expr)) return NULL;
  return simple(ir, OP_SELECT, args[0], under_guard(ir, args[1], args[0], true),
                under_guard(ir, args[2], args[0], false));
}

// ---- Reporting

// Null unless the range is sure to have a point.
static const Expr *corner_of(Ir *ir, const Expr *low, const Expr *end, bool last) {
  if (!prove_ordered(ir, low, 1, end)) return NULL;
  return last ? shifted(ir, end, -1) : low;
}

static int fault_at_corner(Ir *ir, const Expr *fault, bool last, int depth) {
  if (is_constant(fault)) return (int)fault->as.value.integer;
  if (depth == MAX_RANK) return 0;
  if (fault->op == OP_MAX) {
    int number = fault_at_corner(ir, fault->args[1], last, depth + 1);
    return number ? number : fault_at_corner(ir, fault->args[0], last, depth + 1);
  }
  if (fault->op != OP_MAXIMUM) return 0;
  const Expr *index = reduction_index(fault);
  const Expr *corner = corner_of(ir, index_low(index), index_end(index), last);
  if (!corner) return 0;
  return fault_at_corner(ir, substitute(ir, reduction_body(fault), index, corner), last, depth + 1);
}

static int store_fault_at_corner(Ir *ir, const Store *store, bool last) {
  Rewrite *at = rewrite_create(ir);
  FOR_EACH (index, store->indices) {
    const Expr *corner =
        corner_of(ir, rewrite(at, index_low(*index)), rewrite(at, index_end(*index)), last);
    if (!corner) return 0;
    at->images[(*index)->as.number] = corner;
  }
  return fault_at_corner(ir, rewrite(at, store->value), last, 0);
}

int certain_fault(Ir *ir, const Store *store) {
  int number = store_fault_at_corner(ir, store, false);
  return number ? number : store_fault_at_corner(ir, store, true);
}

const char *fault_message(const Faults *faults, int number, Rewrite *sizes) {
  const Compilation *c = faults->c;
  struct FaultSite site = faults->sites.items[number - c->facts->earlier_faults - 1];
  if (!site.tensor)
    return source_error(c->arena, c->kernel->source, site.span,
                        "this subscript falls outside its table");
  Text what = {.arena = c->arena};
  text_printf(&what, "this %s falls outside '%s', whose shape is [", site.writes ? "write" : "read",
              site.tensor->name);
  for (int i = 0; i < site.tensor->rank; i++) {
    if (i) text_add(&what, ", ");
    print_expr(&what, c->kernel, rewrite(sizes, site.tensor->shape[i]));
  }
  text_add(&what, "]");
  return source_error(c->arena, c->kernel->source, site.span, text_string(&what));
}
