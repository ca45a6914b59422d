#include "compiler/transform/cut.h"

#include "compiler/ir/linear.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/exact.h"
#include "compiler/stage/limit.h"
#include "compiler/stage/scan.h"
#include "compiler/transform/rows.h"

#include <math.h>

enum {
  COSTLY = 24,        // instructions, about what it takes to load a value instead
  OFTEN_REPEATED = 4, // times
  MOST_CUT = 16,
  MOST_WEIGHED = 256, // parts of one statement
};

static const Expr *bound_of(Ir *ir, const Expr *expr, bool above, int depth) {
  if (is_known_at_launch(ir->arena, expr)) return expr;
  if (depth == MAX_RANK) return NULL;
  if (expr->op == OP_INDEX) {
    const Expr *bound = bound_of(ir, expr->args[above], above, depth + 1);
    return bound ? shifted(ir, bound, -above) : NULL;
  }
  if (expr->op == OP_MIN || expr->op == OP_MAX) {
    const Expr *a = bound_of(ir, expr->args[0], above, depth + 1);
    const Expr *b = bound_of(ir, expr->args[1], above, depth + 1);
    if (a && b) return simple(ir, expr->op, a, b);
    return (expr->op == OP_MIN) == above ? (a ? a : b) : NULL;
  }
  Linear sum = linear_of(expr);
  if (sum.wrapped || sum.terms[0].atom == expr) return NULL;
  const Expr *total = ir_integer(ir, sum.constant);
  for (int i = 0; i < sum.count; i++) {
    Term term = sum.terms[i];
    const Expr *bound = bound_of(ir, term.atom, above == (term.factor > 0), depth + 1);
    if (!bound) return NULL;
    total = plus(ir, total, scaled(ir, bound, term.factor));
  }
  return total;
}

const Expr *launch_bound(Ir *ir, const Expr *expr, bool above) {
  return bound_of(ir, expr, above, 0);
}

typedef struct {
  Reindexing to;
  const Expr *subscripts[MAX_RANK];
} Box;

// The last index that only one factor of a sum of products uses, if each has such an index. A tile
// of its results has one value of any other.
static Levels last_of_one_factor(const Expr *sum) {
  const Expr *term = reduction_body(sum);
  if (sum->op != OP_SUM || term->op != OP_MULTIPLY) return 0;
  Levels first = term->args[0]->uses & sum->uses, second = term->args[1]->uses & sum->uses;
  return (first & ~second) && (second & ~first) ? level_bit(levels_above(first ^ second) - 1) : 0;
}

// The index that a product's tiles or a scan's widest read lie along, which its scratch should lie
// along too; or none.
static Levels fastest_index(Arena *arena, const Expr *expr) {
  if (!is_reduction(expr)) return 0;
  if (is_rectangular(arena, reduction_index(expr))) return last_of_one_factor(expr);
  ExprList nodes = walk(arena, expr);
  const Expr *widest = NULL;
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ && (*node)->count > (widest ? widest->count : 0)) widest = *node;
  Levels along = widest ? widest->args[widest->count - 1]->needs & expr->uses : 0;
  return along & (along - 1) ? 0 : along;
}

// Indices from 0 over a box around the points that `expr` has a value at.
static bool find_box(Ir *ir, const Expr *expr, const Expr *const *scope, Box *box) {
  box->to = reindexing_start(ir);
  Levels last = fastest_index(ir->arena, expr);
  for (Levels left = expr->needs; left;) {
    int level = __builtin_ctzll(left == last ? left : left & ~last), rank = box->to.indices.count;
    left &= ~level_bit(level);
    box->to.rewrite->images[level] = ir_integer(ir, 0);
    if (!(expr->uses & level_bit(level))) continue;
    const Expr *index = scope[level];
    const Expr *low = bound_of(ir, index_low(index), false, 0);
    const Expr *end = bound_of(ir, index_end(index), true, 0);
    if (!low || !end || rank == MAX_RANK) return false;
    const Expr *boxed = ir_index(ir, level, low, end, index->name);
    reindexing_join(&box->to, &boxed, 1);
    box->subscripts[rank] = minus(ir, index, low);
  }
  return true;
}

static const Expr *read_of_box(Compilation *c, const Expr *expr, const Box *box, TensorList *made) {
  const Expr *value = rewrite(box->to.rewrite, expr);
  int rank = box->to.indices.count;
  const Tensor *tensor = stored_tensor(c->stored, value, rank);
  if (tensor && !made && stored_is_pending(c->stored, tensor)) return NULL;
  if (tensor) return ir_read(c->ir, tensor, box->subscripts);
  const Expr *read = stored_read(c->stored, expr);
  if (read || !made) return read;
  FOR_EACH (other, *made)
    if ((*other)->value == value && are_same_lists((*other)->indices, box->to.indices))
      return ir_read(c->ir, *other, box->subscripts);
  const char *name = expr->name           ? expr->name
                     : is_reduction(expr) ? op_info[expr->op].spelling
                                          : "t";
  Tensor *fresh = scratch_for(c, name, box->to.indices, value);
  fresh->type = narrowest_type(value);
  PUSH(c->arena, *made, fresh);
  return ir_read(c->ir, fresh, box->subscripts);
}

const Expr *cut_out(Compilation *c, const Expr *expr, const Expr *const *scope, TensorList *made) {
  Box box;
  return find_box(c->ir, expr, scope, &box) ? read_of_box(c, expr, &box, made) : NULL;
}

typedef struct {
  Compilation *c;
  const Stage *stage;
  CutRule rule;
  TensorList *made;
  int weighed, costly;
  bool lacks_a_tensor, has_changed;
} Cutter;

static const Scan *own_scan(const Cutter *cutter, const Expr *expr) {
  FOR_EACH (store, cutter->stage->stores) {
    ScanList scans = store_scans(cutter->c->ir, cutter->stage, store);
    FOR_EACH (scan, scans)
      if (scan->reduction == expr) return scan;
  }
  return NULL;
}

static bool is_any_scan(Ir *ir, const Expr *expr, const Expr *const *scope) {
  for (Levels left = expr->uses; left; left &= left - 1) {
    const Expr *index = scope[__builtin_ctzll(left)];
    if (is_scan(ir, expr, index, NULL) || is_backward_scan(ir, expr, index)) return true;
  }
  return false;
}

// How often the scope that `self` stands for comes to each value of `expr`, at the least.
static double repeats_of(const Rewrite *self, const Expr *expr) {
  Levels open = self->outer ? self->bound | (self->bound - 1) : ~(Levels)0;
  double repeats = 1;
  for (Levels left = open & ~expr->uses; left; left &= left - 1) {
    const Expr *index = self->images[__builtin_ctzll(left)];
    if (index && index->op == OP_INDEX) repeats *= fmax(typical_extent(self->ir, index), 2);
  }
  return repeats;
}

static const Expr *cut_by_rule(Rewrite *self, const Expr *expr) {
  Cutter *cutter = self->context;
  Ir *ir = self->ir;
  if (!expr->nesting) return self->outer ? NULL : expr;
  if (!is_reduction(expr) || is_short_reduction(ir, expr)) return NULL;
  if (!self->outer && is_row_reduction(cutter->stage, expr)) return NULL;
  const Scan *scan = self->outer ? NULL : own_scan(cutter, expr);
  if (scan) return scan->following ? expr : NULL; // the maximum that it follows must stay in it
  const Expr *scope[MAX_LEVELS] = {0}, *moved = as_moved(self, expr, scope);
  Box box;
  if (!find_box(ir, moved, scope, &box)) return NULL;
  bool repeated = repeats_of(self, expr) > 1 || is_any_scan(ir, moved, scope);
  if ((!repeated && cutter->rule.only_repeated) ||
      (cutter->rule.within_limit &&
       !fits_scratch(cutter->c, scratch_for(cutter->c, "", box.to.indices, moved))))
    return NULL;
  const Expr *read = read_of_box(cutter->c, moved, &box, cutter->made);
  cutter->lacks_a_tensor |= !read;
  return read;
}

bool cut_reductions(Compilation *c, Stage *stage, CutRule rule, TensorList *made) {
  Cutter cutter = {c, stage, rule, .made = made};
  *stage = rewrite_in_scope(c->ir, stage, cut_by_rule, &cutter);
  return !cutter.lacks_a_tensor;
}

static bool uses_levels(const Expr *expr, const void *levels) {
  return expr->uses == *(const Levels *)levels && !is_reduction(expr);
}

// The instructions that are spent as often as `expr` is; a long reduction is left to the rows.
static double own_instructions(Ir *ir, const Expr *expr) {
  ExprList nodes = walk_all(ir->arena, &expr, 1, uses_levels, &expr->uses);
  double instructions = 0;
  FOR_EACH (node, nodes) {
    if ((*node)->uses != expr->uses) continue;
    if (is_reduction(*node) && !is_short_reduction(ir, *node)) return 0;
    if ((*node)->type != TYPE_I64)
      instructions +=
          is_reduction(*node) ? 4 * reduction_terms(ir, *node) : op_info[(*node)->op].cost;
  }
  return instructions;
}

static const Expr *cut_if_repeated(Rewrite *self, const Expr *expr) {
  Cutter *cutter = self->context;
  Ir *ir = self->ir;
  if (!type_is_float(expr->type) || expr->op == OP_READ || !expr->uses ||
      repeats_of(self, expr) < OFTEN_REPEATED || cutter->weighed++ > MOST_WEIGHED ||
      cutter->made->count >= MOST_CUT || own_instructions(ir, expr) < cutter->costly)
    return NULL;
  const Expr *scope[MAX_LEVELS] = {0}, *moved = as_moved(self, expr, scope);
  return cut_out(cutter->c, moved, scope, cutter->made);
}

void cut_work_over(Compilation *c, Stage *statement, int instructions, TensorList *made) {
  *statement = rewrite_in_scope(c->ir, statement, cut_if_repeated,
                                &(Cutter){c, .made = made, .costly = instructions});
}

void cut_repeated_work(Compilation *c, Stage *statement, TensorList *made) {
  cut_work_over(c, statement, COSTLY, made);
}

static const Expr *read_if_stored(Rewrite *self, const Expr *expr) {
  Cutter *cutter = self->context;
  if (!expr->count || expr->op == OP_READ || expr->op == OP_INDEX ||
      (expr->type == TYPE_I64 && !is_reduction(expr)) || !stored_may_hold(cutter->c->stored, expr))
    return NULL;
  const Expr *scope[MAX_LEVELS] = {0};
  const Expr *read = stored_read(cutter->c->stored, as_moved(self, expr, scope));
  cutter->has_changed |= read != NULL;
  return read;
}

bool reuse_stored(Compilation *c, const Stage *statement, Stage *reusing) {
  Cutter cutter = {.c = c};
  if (c->stored->log.count) *reusing = rewrite_in_scope(c->ir, statement, read_if_stored, &cutter);
  return cutter.has_changed;
}
