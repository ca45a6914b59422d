#include "compiler/transform/rows.h"

#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/scan.h"

#include <math.h>

enum { SHORT_TERMS = 32 };

double reduction_terms(Ir *ir, const Expr *reduction) {
  if (reduction->nesting > 3) return INFINITY;
  double terms = 1;
  ExprList nodes = walk(ir->arena, reduction);
  FOR_EACH (node, nodes) {
    bool own = *node == reduction || (*node)->needs & reduction_index(reduction)->uses;
    if (is_reduction(*node) && own) terms *= typical_extent(ir, reduction_index(*node));
  }
  return terms;
}

bool is_short_reduction(Ir *ir, const Expr *reduction) {
  return reduction_terms(ir, reduction) <= SHORT_TERMS;
}

bool is_map(Arena *arena, const Stage *stage) { return !stage_columns(arena, stage).count; }

static Stage arrange(Ir *ir, const Stage *stage, Levels rows, bool backward) {
  Reindexing to = reindexing_start(ir);
  ExprList columns = {0};
  FOR_EACH (index, stage->rows) {
    if ((*index)->uses & rows)
      reindexing_keep(&to, *index);
    else
      PUSH(ir->arena, columns, *index);
  }
  int row_count = to.indices.count;
  if (columns.count) reindexing_join(&to, columns.items, columns.count);
  if (backward) {
    const Expr *column = to.indices.items[row_count];
    to.rewrite->images[columns.items[0]->as.number] =
        minus(ir, shifted(ir, index_end(column), -1), column);
  }
  return reindexing_apply(&to, stage, row_count);
}

Stage with_rows(Ir *ir, const Stage *stage, Levels rows) {
  return rows == stage_row_levels(stage) ? *stage : arrange(ir, stage, rows, false);
}

static double points_outside(Ir *ir, const Stage *stage, Levels levels) {
  double points = 1;
  FOR_EACH (index, stage->rows)
    if (!((*index)->uses & levels)) points *= typical_extent(ir, *index);
  return points;
}

static bool scans_along_a_row(Ir *ir, const Stage *stage, const Expr *reduction) {
  FOR_EACH (index, stage->rows)
    if (is_scan(ir, reduction, *index, NULL) || is_backward_scan(ir, reduction, *index))
      return true;
  return false;
}

// Long reductions decide before short ones, and then the one that uses most indices. A long scan
// has no vote: it is cut out, since as a row reduction it would take quadratic work.
static int vote_of(Ir *ir, const Stage *stage, const Expr *reduction) {
  int used = __builtin_popcountll(reduction->uses);
  if (!is_short_reduction(ir, reduction))
    return scans_along_a_row(ir, stage, reduction) ? 0 : 4 * MAX_LEVELS + used;
  if (used == stage->rows.count) return 1;
  double terms = typical_extent(ir, reduction_index(reduction));
  return points_outside(ir, stage, reduction->uses) > 4 * terms ? 0 : 2 + used;
}

Stage choose_rows(Ir *ir, const Stage *given) {
  Stage stage = join_nested_reductions(ir, given);
  if (stage.stores.items[0].indices.count > stage.rows.count) return stage;
  Levels all = stage_row_levels(&stage), rows = all;
  int best_vote = 0;
  ExprList roots = stage_roots(ir->arena, &stage);
  ExprList nodes = walk_all(ir->arena, roots.items, roots.count, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    if (!is_reduction(*node)) continue;
    FOR_EACH (index, stage.rows) {
      bool backward = (*node)->uses == all && is_backward_scan(ir, *node, *index);
      if (backward || ((*node)->uses == all && is_scan(ir, *node, *index, NULL)))
        return arrange(ir, &stage, all & ~(*index)->uses, backward);
    }
    int vote = vote_of(ir, &stage, *node);
    if (vote > best_vote) {
      best_vote = vote;
      rows = (*node)->uses;
    }
  }
  return with_rows(ir, &stage, rows);
}
