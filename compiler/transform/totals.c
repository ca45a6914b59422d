#include "compiler/transform/totals.h"

#include "compiler/ir/combiner.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/hazard.h"
#include "compiler/stage/scan.h"
#include "compiler/transform/merge.h"
#include "compiler/transform/rows.h"
#include "runtime/base/text.h"

// Blocks prefetch their next rows, so half of each multiprocessor's registers keep the memory busy.
static int group_count(const Compilation *c, int64_t row_length) {
  int64_t per_multiprocessor = larger(1, smaller(16, LONGEST_TOTALLED_ROW / 2 / row_length));
  return c->facts->target.multiprocessors * (int)per_multiprocessor;
}

static const Expr *flat_point(Ir *ir, ExprList indices) {
  const Expr *flat = ir_integer(ir, 0);
  FOR_EACH (index, indices) flat = plus(ir, times(ir, flat, index_extent(ir, *index)), *index);
  return flat;
}

// The one column of `along`, if it suits totals.
static const Expr *totalled_column(Compilation *c, const Stage *along) {
  ExprList columns = stage_columns(c->arena, along);
  if (columns.count != 1 || stage_has_scans(c->ir, along)) return NULL;
  const Expr *column = columns.items[0];
  bool suits = is_integer(index_low(column), 0) && is_constant(index_end(column)) &&
               range_within(index_end(column)->range, SHORTEST_TOTALLED_ROW, LONGEST_TOTALLED_ROW);
  return suits ? column : NULL;
}

// Whether `down` has one result, whose terms are all the points of `along`, rather than one for
// each column.
static bool is_grand_total(const Stage *down) { return !down->rows.count; }

// Moves `reduction` of `down` into `along`, and gives what is left of it, or null if it cannot go.
static const Expr *move_reduction(Compilation *c, Stage *along, const Expr *column,
                                  const Stage *down, const Expr *reduction) {
  Ir *ir = c->ir;
  Store total = {.mode = STORE_TOTAL, .combine = reduction->op, .condition = ir_bool(ir, true)};
  FOR_EACH (row, along->rows) PUSH(c->arena, total.indices, *row);
  PUSH(c->arena, total.indices, column);
  ExprList terms = is_grand_total(down) ? total.indices : along->rows;
  const Expr *index = reduction_index(reduction);
  if (!merges_results(reduction->op) || !combiner_of(reduction->op)->commutes ||
      reduction->nesting > 1 || !is_integer(index_low(index), 0) ||
      index_end(index) != point_count(ir, terms.items, terms.count))
    return NULL;
  Rewrite *into = rewrite_create(ir);
  unflatten(into, column, down->rows.items, down->rows.count);
  into->images[index->as.number] = flat_point(ir, terms);
  total.value = rewrite(into, reduction_body(reduction));

  const Expr *groups = ir_integer(ir, along->groups), *zero = ir_integer(ir, 0);
  const Expr *shape[] = {groups, index_end(column)}, *subscripts[] = {zero, column};
  const char *name = arena_printf(c->arena, "partial_%s", op_info[reduction->op].spelling);
  total.target = scratch_tensor(c, name, reduction->type, 2, COPY_ARRAY(c->arena, shape, 2));
  total.subscripts = COPY_ARRAY(c->arena, subscripts, 2);
  Stage alone = {.rows = along->rows, .stores = {&total, 1, 1}};
  if (!share_a_read(c->arena, along, &alone, stage_row_levels(along) | column->uses)) return NULL;
  PUSH(c->arena, along->stores, total);

  if (is_grand_total(down)) {
    const Expr *cell = ir_index(ir, 0, zero, times(ir, groups, shape[1]), "cell");
    const Expr *at[] = {simple(ir, OP_FLOOR_DIVIDE, cell, shape[1]),
                        simple(ir, OP_MODULO, cell, shape[1])};
    return simple(ir, reduction->op, cell, ir_read(ir, total.target, at));
  }
  const Expr *at[] = {ir_index(ir, down->rows.count, zero, groups, "group"),
                      flat_point(ir, down->rows)};
  return simple(ir, reduction->op, at[0], ir_read(ir, total.target, at));
}

bool keep_totals(Compilation *c, Stage *along_rows, Stage *down_columns) {
  Stage along = *along_rows, down = *down_columns;
  if (along.schedule || down.schedule || down.groups || !along.rows.count) return false;
  ExprList reductions = row_reductions(c->arena, &down);
  if (!reductions.count) return false;
  if (is_map(c->arena, &along)) along = with_rows(c->ir, &along, stage_row_levels(&along) >> 1);
  const Expr *column = totalled_column(c, &along);
  if (!column || !(is_grand_total(&down) ||
                   index_end(column) == point_count(c->ir, down.rows.items, down.rows.count)))
    return false;
  along.groups = group_count(c, index_end(column)->as.value.integer);
  if (typical_points(c->ir, along.rows) < 4.0 * along.groups) return false;
  along.stores.capacity = along.stores.count;

  Rewrite *leaving = rewrite_create(c->ir);
  FOR_EACH (reduction, reductions) {
    const Expr *rest = move_reduction(c, &along, column, &down, *reduction);
    if (!rest) return false;
    rewrite_as(leaving, *reduction, rest);
  }
  FOR_EACH (store, along.stores)
    if (!overwrites_safely(c->ir, &along, store)) return false;
  *along_rows = along;
  *down_columns = stage_rewrite(leaving, &down);
  return true;
}
