// Scans in three steps: each part's total, a scan of those, and each part's own scan from there.
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/scan.h"
#include "compiler/transform/rows.h"
#include "compiler/transform/split.h"

typedef struct {
  Compilation *c;
  Reindexing into;    // to the part, the old rows, and the place within the part
  ExprList rows;      // all but the last of those
  const Expr *inside; // the last
  Stage totals;
  StageList carries;
} Parts;

// The scan's value in the new indices.
static const Expr *scan_in_parts(Parts *parts, Scan scan) {
  Compilation *c = parts->c;
  Ir *ir = c->ir;
  Op op = scan.reduction->op;
  const Expr *zero = ir_integer(ir, 0), *inside = parts->inside, *part = parts->rows.items[0];
  const Expr *term = rewrite(parts->into.rewrite, scan.term);
  const Tensor *total = scratch_for(c, "total", parts->rows, simple(ir, op, inside, term));
  PUSH(c->arena, parts->totals.stores, defining_stage(c, total).stores.items[0]);

  const Expr *earlier = ir_index(ir, parts->rows.count, zero, part, "earlier");
  const Expr *its_total = substitute(ir, ir_read(ir, total, parts->rows.items), part, earlier);
  const Tensor *carry = scratch_for(c, "carry", parts->rows, simple(ir, op, earlier, its_total));
  Stage carrying = defining_stage(c, carry);
  PUSH(c->arena, parts->carries, choose_rows(ir, &carrying));

  const Expr *up_to =
      ir_index(ir, parts->rows.count + 1, zero, shifted(ir, inside, !scan.exclusive), "k");
  return simple(ir, reduction_step(op), ir_read(ir, carry, parts->rows.items),
                simple(ir, op, up_to, substitute(ir, term, inside, up_to)));
}

StageList split_scans(Compilation *c, const Stage *stage, Split split) {
  Ir *ir = c->ir;
  const Expr *zero = ir_integer(ir, 0), *length = index_extent(ir, split.column);
  const Expr *part = ir_index(ir, 0, zero, divided_up(ir, length, split.chunk), "part");
  Parts parts = {c, reindexing_start(ir),
                 .totals.note = "rows are few, so each is scanned in parts"};
  PUSH(c->arena, parts.into.indices, part);
  FOR_EACH (row, stage->rows) reindexing_keep(&parts.into, *row);
  FOR_EACH (row, parts.into.indices) PUSH(c->arena, parts.rows, *row);
  parts.totals.rows = parts.rows;
  // The last part runs past the end. Nothing is stored there, and its total is not used.
  parts.inside =
      ir_index(ir, parts.rows.count, zero, ir_integer(ir, split.chunk), split.column->name);
  PUSH(c->arena, parts.into.indices, parts.inside);
  const Expr *at = plus(ir, scaled(ir, part, split.chunk), parts.inside);
  parts.into.rewrite->images[split.column->as.number] = at;

  ExprList seen = {0};
  FOR_EACH (store, stage->stores) {
    ScanList scans = store_scans(ir, stage, store);
    FOR_EACH (scan, scans) {
      if (list_holds(&seen, scan->reduction)) continue;
      PUSH(c->arena, seen, scan->reduction);
      rewrite_as(parts.into.rewrite, scan->reduction, scan_in_parts(&parts, *scan));
    }
  }
  Stage scanning = reindexing_apply(&parts.into, stage, parts.rows.count);
  FOR_EACH (store, scanning.stores)
    store->condition = both(ir, store->condition, below(ir, at, length));

  StageList stages = {0};
  PUSH(c->arena, stages, parts.totals);
  FOR_EACH (carrying, parts.carries) PUSH(c->arena, stages, *carrying);
  PUSH(c->arena, stages, scanning);
  return stages;
}
