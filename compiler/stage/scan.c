#include "compiler/stage/scan.h"

#include "compiler/ir/combiner.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"

static const Expr *term_alone(Ir *ir, const Expr *reduction, const Following *following) {
  return following ? term_against(ir, following, following->score) : reduction_body(reduction);
}

static bool may_scan(Ir *ir, const Expr *expr, const Expr *along) {
  if (!is_reduction(expr) || !merges_results(expr->op) || !(expr->uses & along->uses) ||
      !(reduction_index(expr)->needs & along->uses) || !is_integer(index_low(along), 0) ||
      !is_rectangular(ir->arena, along))
    return false;
  return !(term_alone(ir, expr, following_of(ir, expr))->uses & along->uses);
}

// What the step at `newest` adds. One before the start adds nothing.
static const Expr *newest_term(Ir *ir, Op op, const Expr *term, const Expr *index,
                               const Expr *newest, bool lags) {
  term = substitute(ir, term, index, newest);
  if (!lags) return term;
  return simple(ir, OP_SELECT, below(ir, newest, ir_integer(ir, 0)),
                identity_of(ir, op, term->type), term);
}

static bool is_zero_or_one(const Expr *expr) { return is_integer(expr, 0) || is_integer(expr, 1); }

bool is_scan(Ir *ir, const Expr *expr, const Expr *along, Scan *scan) {
  if (!may_scan(ir, expr, along)) return false;
  const Expr *index = reduction_index(expr), *newest = along, *left_out;
  if (is_integer(index_low(index), 0)) {
    left_out = minus(ir, shifted(ir, newest, 1), index_end(index));
  } else {
    if (index_end(index) != index_end(along)) return false;
    newest = minus(ir, shifted(ir, index_end(along), -1), along);
    left_out = minus(ir, index_low(index), newest);
  }
  bool lags = newest == along && is_constant(left_out) && left_out->as.value.integer > 1;
  if (!lags && !is_zero_or_one(left_out)) return false;
  if (!scan) return true;
  if (lags) newest = index_end(index); // an exclusive scan of terms from further back
  const Following *following = following_of(ir, expr);
  *scan =
      (Scan){expr, newest_term(ir, expr->op, term_alone(ir, expr, following), index, newest, lags),
             !is_integer(left_out, 0), .following = following};
  if (following) scan->score = newest_term(ir, OP_MAXIMUM, following->score, index, newest, lags);
  return true;
}

bool is_backward_scan(Ir *ir, const Expr *expr, const Expr *along) {
  if (!may_scan(ir, expr, along)) return false;
  const Expr *index = reduction_index(expr);
  return index_end(index) == index_end(along) && is_zero_or_one(minus(ir, index_low(index), along));
}

ScanList store_scans(Ir *ir, const Stage *stage, const Store *store) {
  ScanList scans = {0};
  if (store->indices.count != stage->rows.count + 1) return scans;
  const Expr *column = store_column(stage, store);
  ExprList roots = {0};
  store_roots(ir->arena, store, &roots);
  int nesting = 0;
  FOR_EACH (root, roots) nesting |= *root && (*root)->nesting;
  if (!nesting) return scans;
  ExprList nodes = walk_all(ir->arena, roots.items, roots.count, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    Scan scan;
    if ((*node)->uses == (stage_row_levels(stage) | column->uses) &&
        is_scan(ir, *node, column, &scan))
      PUSH(ir->arena, scans, scan);
  }
  return scans;
}

bool stage_has_scans(Ir *ir, const Stage *stage) {
  FOR_EACH (store, stage->stores)
    if (store_scans(ir, stage, store).count) return true;
  return false;
}

ScanList distinct_scans(Ir *ir, const Stage *stage, const Store *stores, int count) {
  ScanList all = {0}, distinct = {0};
  ExprList covered = {0};
  for (int i = 0; i < count; i++) {
    ScanList scans = store_scans(ir, stage, &stores[i]);
    FOR_EACH (scan, scans) {
      PUSH(ir->arena, all, *scan);
      if (scan->following) PUSH(ir->arena, covered, scan->following->top);
    }
  }
  FOR_EACH (scan, all) {
    if (!list_holds(&covered, scan->reduction)) PUSH(ir->arena, distinct, *scan);
    PUSH(ir->arena, covered, scan->reduction);
  }
  return distinct;
}

Stage with_terms_for_scans(Ir *ir, const Stage *stage) {
  Rewrite replacing = {ir, .done.arena = ir->arena};
  FOR_EACH (store, stage->stores) {
    ScanList scans = store_scans(ir, stage, store);
    FOR_EACH (scan, scans) rewrite_as(&replacing, scan->reduction, scan->term);
  }
  return replacing.has_settled ? stage_rewrite(&replacing, stage) : *stage;
}

static bool is_ragged_scan(Ir *ir, const Expr *expr, const Expr *column, Scan *scan) {
  if (!is_reduction(expr) || !merges_results(expr->op) ||
      levels_above(expr->needs) != levels_above(column->uses))
    return false;
  const Expr *index = reduction_index(expr), *end = index_end(index), *when = NULL;
  if (end->op == OP_SELECT && end->args[2] == index_low(index) && !end->nesting)
    when = end->args[0], end = end->args[1];
  if (index_low(index) != index_low(column) || reduction_body(expr)->uses & column->uses ||
      !is_zero_or_one(minus(ir, end, column)))
    return false;
  *scan = (Scan){expr, substitute(ir, reduction_body(expr), index, column),
                 .exclusive = end == column, .when = when};
  return true;
}

ScanList ragged_scans(Ir *ir, const Expr *column, ExprList roots) {
  ScanList scans = {0};
  if (!is_led_by_data(ir->arena, column->args, 2)) return scans;
  ExprList nodes = walk_all(ir->arena, roots.items, roots.count, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    Scan scan;
    if (is_ragged_scan(ir, *node, column, &scan)) PUSH(ir->arena, scans, scan);
  }
  return scans;
}

static ScanList ragged_scans_of(Ir *ir, const Stage *stage) {
  bool reduces = false;
  FOR_EACH (store, stage->stores) reduces |= store->value->nesting > !store_column(stage, store);
  ExprList columns = reduces ? stage_columns(ir->arena, stage) : (ExprList){0};
  if (columns.count != 1 || !index_end(columns.items[0])->needs) return (ScanList){0};
  ExprList roots = stage_roots(ir->arena, stage), reductions = row_reductions(ir->arena, stage);
  FOR_EACH (reduction, reductions) PUSH(ir->arena, roots, reduction_body(*reduction));
  return ragged_scans(ir, columns.items[0], roots);
}

bool has_ragged_scans(Ir *ir, const Stage *stage) { return ragged_scans_of(ir, stage).count; }

static const Expr *term_for_scan(Rewrite *self, const Expr *expr) {
  FOR_EACH (scan, *(const ScanList *)self->context)
    if (scan->reduction == expr) return rewrite(self, scan->term);
  return NULL;
}

Stage with_terms_for_ragged_scans(Ir *ir, const Stage *stage) {
  Rewrite replacing = {ir, .done.arena = ir->arena};
  ScanList scans = ragged_scans_of(ir, stage);
  replacing.context = &scans;
  replacing.before = term_for_scan;
  return scans.count ? stage_rewrite(&replacing, stage) : *stage;
}
