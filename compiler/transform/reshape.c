#include "compiler/transform/reshape.h"

#include "compiler/stage/domain.h"
#include "compiler/transform/divide.h"

enum { MOST_DIVISIONS = 8 };

// The reductions, and the reads of what earlier statements have reduced.
static ExprList results_in(Arena *arena, const Stage *statement) {
  ExprList roots = stage_roots(arena, statement), results = {0};
  ExprList nodes = walk_all(arena, roots.items, roots.count, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    const Tensor *read = (*node)->op == OP_READ ? (*node)->as.tensor : NULL;
    if (is_reduction(*node) ||
        (read && read->kind != TENSOR_INPUT && read->value && read->value->nesting))
      PUSH(arena, results, *node);
  }
  return results;
}

// Whether a result varies with every row but `members`. It may also lack all the rows after one
// member, as a group norm's mean lacks the pixels.
static bool shares_a_result(Arena *arena, const Stage *statement, Levels members) {
  ExprList results = results_in(arena, statement);
  FOR_EACH (result, results) {
    Levels uses = (*result)->uses;
    if (!(uses & members) &&
        (uses == members - 1 || (uses | members) == stage_row_levels(statement)))
      return true;
  }
  return false;
}

// Divides one more row, or if none is divided yet then perhaps two, for blocks in both directions.
static bool divide_further(Ir *ir, const Stage *statement, Levels members, Stage *result) {
  ExprList nodes = stage_nodes(ir->arena, statement);
  int tried = 0;
  FOR_EACH (node, nodes) {
    RowGroups groups = groups_made_by(ir, statement, *node);
    if (!groups.row || (*node)->op != OP_FLOOR_DIVIDE || groups.row->uses & members ||
        tried++ >= MOST_DIVISIONS)
      continue;
    Stage divided = divide_row(ir, statement, groups);
    Levels member = groups.row->uses << 1;
    Levels all = (members < member ? members : members << 1) | member;
    if (!members && divide_further(ir, &divided, all, result)) return true;
    *result = divided;
    if (shares_a_result(ir->arena, result, all)) return true;
  }
  return false;
}

Stage separate_groups(Ir *ir, const Stage *statement) {
  Stage divided;
  if (statement->stores.items[0].indices.count != statement->rows.count ||
      !results_in(ir->arena, statement).count || !divide_further(ir, statement, 0, &divided))
    return *statement;
  return normalise_domain(ir, &divided);
}
