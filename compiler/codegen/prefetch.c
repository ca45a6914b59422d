#include "compiler/codegen/prefetch.h"

#include "compiler/codegen/passes.h"
#include "compiler/codegen/run.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/scan.h"

// At the first lane of each vector. Many threads that fetched one place would queue for it.
static void prefetch_read(Tile *tile, const Place *place, const Expr *read, ExprList *fetched) {
  Ir *ir = tile->ir;
  const Expr *offset = placed(place, tensor_offset(ir, read->as.tensor, read->args));
  ExprList lanes = place_loops(place, LANE_MASK);
  if (lanes.count && !(offset->uses & LANE_MASK)) return;
  FOR_EACH (lane, lanes) offset = substitute(ir, offset, *lane, ir_integer(ir, 0));
  const Expr *address = address_of(ir, read->as.tensor, offset);
  if (list_holds(fetched, address)) return;
  PUSH(ir->arena, *fetched, address);
  Scope *around = tile->e->scope;
  open_unrolled(tile->e, place_loops(place, SLOT_MASK & offset->needs), (ExprList){&offset, 1, 1});
  evaluate(tile->e, call(ir, TYPE_BOOL, "tk::prefetch", address, NULL));
  leave_to(tile->e, around);
}

void prefetch_rows(Tile *ahead) {
  Arena *arena = ahead->ir->arena;
  Stage stage = with_terms_for_scans(ahead->ir, &ahead->stage);
  const Expr *column = stage_columns(arena, &stage).items[0];
  Place place = column_place(ahead, column, ahead->column_block, column_shift(ahead, column));
  ExprList roots = stage_roots(arena, &stage);
  ExprList nodes = walk_all(arena, roots.items, roots.count, is_shared_work, &stage);
  ExprList fetched = {0};
  add_comment(ahead->e, "Fetch a later block's share into the L2 cache");
  FOR_EACH (node, nodes) {
    const Expr *read = *node;
    if (read->op == OP_READ && !read->nesting &&
        read->needs == (stage_row_levels(&stage) | column->uses))
      prefetch_read(ahead, &place, read, &fetched);
  }
}
