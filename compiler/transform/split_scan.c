// Scans in three steps: each part's total, a scan of those, and each part's own scan from there.
#include "compiler/ir/combiner.h"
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
} ScanParts;

typedef struct {
  const Expr *earlier; // over the parts before this one
  const Expr *up_to;   // over the part's own terms so far
} ScanRanges;

static const Expr *store_total(ScanParts *parts, Op op, const Expr *term, const Expr *earlier) {
  Compilation *c = parts->c;
  const Tensor *total =
      scratch_for(c, "total", parts->rows, simple(c->ir, op, parts->inside, term));
  PUSH(c->arena, parts->totals.stores, defining_stage(c, total).stores.items[0]);
  return substitute(c->ir, ir_read(c->ir, total, parts->rows.items), parts->rows.items[0], earlier);
}

static const Expr *store_carry(ScanParts *parts, const Expr *value) {
  Compilation *c = parts->c;
  const Tensor *carry = scratch_for(c, "carry", parts->rows, value);
  Stage carrying = defining_stage(c, carry);
  PUSH(c->arena, parts->carries, choose_rows(c->ir, &carrying));
  return ir_read(c->ir, carry, parts->rows.items);
}

static const Expr *plain_in_parts(ScanParts *parts, Scan scan, ScanRanges ranges) {
  Ir *ir = parts->c->ir;
  Op op = scan.reduction->op;
  const Expr *term = rewrite(parts->into.rewrite, scan.term);
  const Expr *total = store_total(parts, op, term, ranges.earlier);
  return simple(ir, combiner_of(op)->step,
                store_carry(parts, simple(ir, op, ranges.earlier, total)),
                simple(ir, op, ranges.up_to, substitute(ir, term, parts->inside, ranges.up_to)));
}

// The sum over `index` of terms that were each taken against their own score.
static const Expr *online_sum_over(Ir *ir, const Expr *index, const Expr *term, Rate rate,
                                   const Expr *score) {
  return simple(ir, OP_SUM, index,
                rescaled(ir, term, rate, score, simple(ir, OP_MAXIMUM, index, score)));
}

static const Expr *rescaled_if_any(Ir *ir, const Expr *index, const Expr *sum, Rate rate,
                                   const Expr *own, const Expr *top) {
  return simple(ir, OP_SELECT, below(ir, index_low(index), index_end(index)),
                rescaled(ir, sum, rate, own, top), sum);
}

static const Expr *online_in_parts(ScanParts *parts, Scan scan, ScanRanges ranges) {
  Ir *ir = parts->c->ir;
  Rewrite *into = parts->into.rewrite;
  const Expr *inside = parts->inside, *earlier = ranges.earlier, *up_to = ranges.up_to;
  const Expr *term = rewrite(into, scan.term), *score = rewrite(into, scan.score);
  Rate rate = {scan.following->rate.constant, rewrite(into, scan.following->rate.varying)};
  const Expr *part_top = store_total(parts, OP_MAXIMUM, score, earlier);
  const Expr *part_sum = store_total(
      parts, OP_SUM, reduction_body(online_sum_over(ir, inside, term, rate, score)), earlier);
  const Expr *top_before = store_carry(parts, simple(ir, OP_MAXIMUM, earlier, part_top));
  const Expr *sum_before =
      store_carry(parts, online_sum_over(ir, earlier, part_sum, rate, part_top));

  term = substitute(ir, term, inside, up_to);
  score = substitute(ir, score, inside, up_to);
  const Expr *own_top = simple(ir, OP_MAXIMUM, up_to, score);
  const Expr *own_sum = online_sum_over(ir, up_to, term, rate, score);
  const Expr *top = simple(ir, OP_MAX, top_before, own_top);
  rewrite_as(into, scan.following->top, top);
  rewrite_as(into, scan.reduction,
             plus(ir, rescaled_if_any(ir, earlier, sum_before, rate, top_before, top),
                  rescaled_if_any(ir, up_to, own_sum, rate, own_top, top)));
  return rewrite(into, finished_sum(ir, scan.following));
}

// The scan's value in the new indices.
static const Expr *scan_in_parts(ScanParts *parts, Scan scan) {
  Ir *ir = parts->c->ir;
  const Expr *zero = ir_integer(ir, 0), *end = shifted(ir, parts->inside, !scan.exclusive);
  ScanRanges ranges = {ir_index(ir, parts->rows.count, zero, parts->rows.items[0], "earlier"),
                       ir_index(ir, parts->rows.count + 1, zero, end, "k")};
  return (scan.following ? online_in_parts : plain_in_parts)(parts, scan, ranges);
}

StageList split_scans(Compilation *c, const Stage *stage, Split split) {
  Ir *ir = c->ir;
  const Expr *zero = ir_integer(ir, 0), *length = index_extent(ir, split.column);
  const Expr *part = ir_index(ir, 0, zero, divided_up(ir, length, split.chunk), "part");
  ScanParts parts = {c, reindexing_start(ir),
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

  ScanList scans = distinct_scans(ir, stage, stage->stores.items, stage->stores.count);
  FOR_EACH (scan, scans)
    rewrite_as(parts.into.rewrite, scan->reduction, scan_in_parts(&parts, *scan));
  Stage scanning = reindexing_apply(&parts.into, stage, parts.rows.count);
  FOR_EACH (store, scanning.stores)
    store->condition = both(ir, store->condition, below(ir, at, length));

  StageList stages = {0};
  PUSH(c->arena, stages, parts.totals);
  FOR_EACH (carrying, parts.carries) PUSH(c->arena, stages, *carrying);
  PUSH(c->arena, stages, scanning);
  return stages;
}
