#include "compiler/fuse/totals.h"

#include "compiler/fuse/domain.h"
#include "compiler/fuse/merge.h"
#include "compiler/fuse/overwrite.h"
#include "compiler/fuse/rows.h"
#include "compiler/fuse/scan.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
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

// Moves `reduction` of `down` into `along`, and gives what is left of it, or null if it cannot go.
static const Expr *move_reduction(Compilation *c, Stage *along, const Expr *column,
                                  const Stage *down, const Expr *reduction) {
  Ir *ir = c->ir;
  const Expr *index = reduction_index(reduction);
  if (reduction->op == OP_ARGMAX || reduction->op == OP_ARGMIN || reduction->nesting > 1 ||
      !is_integer(index_low(index), 0) ||
      index_end(index) != point_count(ir, along->rows.items, along->rows.count))
    return NULL;
  Rewrite *into = rewrite_create(ir);
  unflatten(into, column, down->rows.items, down->rows.count);
  into->images[index->as.number] = flat_point(ir, along->rows);

  ExprList shape = {0};
  const Expr *groups = ir_integer(ir, along->groups), *zero = ir_integer(ir, 0);
  PUSH(c->arena, shape, groups);
  PUSH(c->arena, shape, index_end(column));
  const char *name = arena_printf(c->arena, "partial_%s", op_info[reduction->op].spelling);
  Store total = {.mode = STORE_TOTAL,
                 .combine = reduction->op,
                 .target = scratch_tensor(c, name, reduction->type, 2, shape.items),
                 .subscripts =
                     arena_copy(c->arena, (const Expr *[]){zero, column}, 2 * sizeof(Expr *)),
                 .value = rewrite(into, reduction_body(reduction)),
                 .condition = ir_bool(ir, true)};
  FOR_EACH (row, along->rows) PUSH(c->arena, total.indices, *row);
  PUSH(c->arena, total.indices, column);
  Stage alone = {.rows = along->rows, .stores = {&total, 1, 1}};
  if (!share_a_read(c->arena, along, &alone, stage_row_levels(along) | column->uses)) return NULL;
  PUSH(c->arena, along->stores, total);

  const Expr *at[] = {ir_index(ir, down->rows.count, zero, groups, "group"),
                      flat_point(ir, down->rows)};
  return simple(ir, reduction->op, at[0], ir_read(ir, total.target, at));
}

static bool share(Compilation *c, Stage *along_rows, Stage *down_columns) {
  Stage along = *along_rows, down = *down_columns;
  if (along.schedule || down.schedule || along.groups || down.groups || !along.rows.count)
    return false;
  if (is_map(c->arena, &along)) along = with_rows(c->ir, &along, stage_row_levels(&along) >> 1);
  const Expr *column = totalled_column(c, &along);
  if (!column || index_end(column) != point_count(c->ir, down.rows.items, down.rows.count))
    return false;
  along.groups = group_count(c, index_end(column)->as.value.integer);
  if (typical_points(c->ir, along.rows) < 4.0 * along.groups) return false;
  along.stores.capacity = along.stores.count;

  Rewrite *leaving = rewrite_create(c->ir);
  ExprList reductions = row_reductions(c->arena, &down);
  FOR_EACH (reduction, reductions) {
    const Expr *rest = move_reduction(c, &along, column, &down, *reduction);
    if (!rest) return false;
    rewrite_as(leaving, *reduction, rest);
  }
  FOR_EACH (store, along.stores)
    if (!overwrites_safely(c->arena, &along, store)) return false;
  if (!reductions.count) return false;
  *along_rows = along;
  *down_columns = stage_rewrite(leaving, &down);
  return true;
}

void share_column_reductions(Compilation *c, StageList *stages) {
  for (int i = 0; i + 1 < stages->count; i++) {
    Stage *first = &stages->items[i], *second = first + 1;
    if (depends_on(c->arena, second, first) || share(c, first, second)) continue;
    if (!share(c, second, first)) continue;
    Stage down = *first;
    *first = *second;
    *second = down;
  }
}
