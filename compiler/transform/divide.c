#include "compiler/transform/divide.h"

#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"

RowGroups groups_made_by(Ir *ir, const Stage *stage, const Expr *node) {
  if (node->op != OP_FLOOR_DIVIDE && node->op != OP_MODULO) return (RowGroups){0};
  const Expr *row = node->args[0], *size = node->args[1];
  bool divides = stage->rows.count < MAX_RANK && list_holds(&stage->rows, row) &&
                 is_constant(size) && size->range.low > 1 &&
                 is_integer(modulo(ir, index_end(row), size->range.low), 0);
  return divides ? (RowGroups){row, size->range.low} : (RowGroups){0};
}

Stage divide_row(Ir *ir, const Stage *stage, RowGroups groups) {
  const Expr *zero = ir_integer(ir, 0), *row = groups.row;
  int level = row->as.number;
  Reindexing to = reindexing_start(ir);
  FOR_EACH (index, stage->rows) {
    if (*index != row) {
      reindexing_keep(&to, *index);
      continue;
    }
    const Expr *count = divided(ir, index_end(row), groups.members);
    const Expr *group = ir_index(ir, level, zero, count, "group");
    const Expr *member = ir_index(ir, level + 1, zero, ir_integer(ir, groups.members), row->name);
    PUSH(ir->arena, to.indices, group);
    PUSH(ir->arena, to.indices, member);
    to.rewrite->images[level] = plus(ir, scaled(ir, group, groups.members), member);
  }
  return reindexing_apply(&to, stage, to.indices.count);
}
