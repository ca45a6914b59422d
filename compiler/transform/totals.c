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

enum { MOST_BATCHES = 2048, POINTS_OF_A_WARP = 512 };

// Blocks prefetch their next rows, so half of each multiprocessor's registers keep the memory busy.
// More blocks might not all fit at once, and the last few would then run alone.
static int group_count(const Compilation *c, int64_t row_length) {
  // Short rows share a warp, and longer ones take whole warps.
  int64_t held = row_length < LONG_TOTALLED_ROW
                     ? larger(row_length, POINTS_OF_A_WARP / 4)
                     : divide_up(row_length, POINTS_OF_A_WARP) * POINTS_OF_A_WARP;
  int64_t per_multiprocessor = larger(1, LONGEST_TOTALLED_ROW / 2 / held);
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

// How the rows of `along` meet the results of `down`.
typedef struct {
  Compilation *c;
  Stage along;
  const Stage *down;
  const Expr *column;
  int64_t batches;    // each has totals of its own; row `r` is in batch `r % batches`
  bool keeps_columns; // `down` has a result for each column; otherwise they are terms too
} Meeting;

// What `along` stores is at hand in its own launch.
static const Expr *take_from_registers(Rewrite *self, const Expr *expr, const Expr *const *args) {
  const Stage *along = self->context;
  if (expr->op != OP_READ) return NULL;
  FOR_EACH (store, along->stores) {
    if (store->target != expr->as.tensor || store->mode != STORE_SET || store->may_collide ||
        store->is_provisional || store->value->type != expr->type ||
        !is_integer(store->condition, 1))
      continue;
    if (ir_read(self->ir, store->target, store->subscripts) ==
        ir_read(self->ir, store->target, args))
      return simple_cast(self->ir, store->target->type, store->value);
  }
  return NULL;
}

// The reduction of the partial totals that belong to one result of `down`.
static const Expr *merge_totals(const Meeting *m, Op op, const Tensor *totals) {
  Ir *ir = m->c->ir;
  const Expr *result = flat_point(ir, m->down->rows), *width = index_end(m->column);
  const Expr *count = ir_integer(ir, m->along.groups / m->batches);
  const Expr *part = ir_index(ir, m->down->rows.count, ir_integer(ir, 0),
                              m->keeps_columns ? count : times(ir, count, width),
                              m->keeps_columns ? "group" : "cell");
  const Expr *of_batch = m->keeps_columns ? simple(ir, OP_FLOOR_DIVIDE, result, width) : result;
  const Expr *in_batch = m->keeps_columns ? part : simple(ir, OP_FLOOR_DIVIDE, part, width);
  const Expr *at[] = {plus(ir, scaled(ir, in_batch, m->batches), of_batch),
                      simple(ir, OP_MODULO, m->keeps_columns ? result : part, width)};
  return simple(ir, op, part, ir_read(ir, totals, at));
}

// Moves `reduction` of `down` into `along`, and gives what is left of it, or null if it cannot go.
static const Expr *move_reduction(Meeting *m, const Expr *reduction) {
  Compilation *c = m->c;
  Ir *ir = c->ir;
  Stage *along = &m->along;
  Store total = {.mode = STORE_TOTAL, .combine = reduction->op, .condition = ir_bool(ir, true)};
  FOR_EACH (row, along->rows) PUSH(c->arena, total.indices, *row);
  PUSH(c->arena, total.indices, m->column);
  const Expr *index = reduction_index(reduction), *width = index_end(m->column);
  const Expr *terms =
      divided(ir, point_count(ir, along->rows.items, along->rows.count), m->batches);
  if (!merges_results(reduction->op) || !combiner_of(reduction->op)->commutes ||
      reduction->nesting > 1 || !is_integer(index_low(index), 0) ||
      index_end(index) != (m->keeps_columns ? terms : times(ir, terms, width)))
    return NULL;
  const Expr *row = flat_point(ir, along->rows);
  const Expr *result = modulo(ir, row, m->batches), *term = divided(ir, row, m->batches);
  const Expr **with_column = m->keeps_columns ? &result : &term;
  *with_column = plus(ir, times(ir, *with_column, width), m->column);
  Rewrite *into = rewrite_create(ir);
  into->context = along;
  into->after = take_from_registers;
  unflatten(into, result, m->down->rows.items, m->down->rows.count);
  into->images[index->as.number] = term;
  total.value = rewrite(into, reduction_body(reduction));

  const Expr *shape[] = {ir_integer(ir, along->groups), width};
  const Expr *subscripts[] = {ir_integer(ir, 0), m->column};
  const char *name = arena_printf(c->arena, "partial_%s", op_info[reduction->op].spelling);
  total.target = scratch_tensor(c, name, reduction->type, 2, COPY_ARRAY(c->arena, shape, 2));
  total.subscripts = COPY_ARRAY(c->arena, subscripts, 2);
  Stage alone = {.rows = along->rows, .stores = {&total, 1, 1}};
  if (depends_on(c->arena, &alone, along) ||
      !share_a_read(c->arena, along, &alone, stage_row_levels(along) | m->column->uses))
    return NULL;
  PUSH(c->arena, along->stores, total);
  return merge_totals(m, reduction->op, total.target);
}

static bool meet(Meeting m, Stage *along_rows, Stage *down_columns) {
  Compilation *c = m.c;
  int64_t groups = group_count(c, index_end(m.column)->as.value.integer);
  if (!m.along.groups) m.along.groups = (int)(larger(groups / m.batches, 1) * m.batches);
  if (typical_points(c->ir, m.along.rows) < 4.0 * m.along.groups) return false;
  m.along.stores.capacity = m.along.stores.count;
  Rewrite *leaving = rewrite_create(c->ir);
  ExprList reductions = row_reductions(c->arena, m.down);
  FOR_EACH (reduction, reductions) {
    const Expr *rest = move_reduction(&m, *reduction);
    if (!rest) return false;
    rewrite_as(leaving, *reduction, rest);
  }
  FOR_EACH (store, m.along.stores)
    if (!overwrites_safely(c->ir, &m.along, store)) return false;
  *along_rows = m.along;
  *down_columns = stage_rewrite(leaving, m.down);
  return true;
}

// Blocks take the rows in turn. With the rows joined and `batch` the fastest, each meets one batch.
static Stage with_batch_fastest(Ir *ir, const Stage *along, const Expr *batch) {
  ExprList order = {0};
  FOR_EACH (row, along->rows)
    if (*row != batch) PUSH(ir->arena, order, *row);
  PUSH(ir->arena, order, batch);
  Stage joined = {.note = along->note};
  FOR_EACH (store, along->stores) {
    Reindexing to = reindexing_start(ir);
    reindexing_join(&to, order.items, order.count);
    for (int i = order.count; i < store->indices.count; i++)
      reindexing_keep(&to, store->indices.items[i]);
    Stage one = reindexing_apply(&to, &(Stage){.stores = {(Store *)store, 1, 1}}, 1);
    joined.rows = one.rows;
    PUSH(ir->arena, joined.stores, one.stores.items[0]);
  }
  return joined;
}

static bool meet_along(Compilation *c, Stage along, Stage *along_rows, Stage *down_columns) {
  Ir *ir = c->ir;
  Stage down = *down_columns;
  const Expr *column = totalled_column(c, &along);
  if (!column) return false;
  const Expr *results = point_count(ir, down.rows.items, down.rows.count);
  if (!down.rows.count || results == index_end(column))
    if (meet((Meeting){c, along, &down, column, 1, down.rows.count > 0}, along_rows, down_columns))
      return true;
  FOR_EACH (row, along.rows) {
    const Expr *batches = index_end(*row);
    bool keeps_columns = results == times(ir, batches, index_end(column));
    if (along.groups || !range_within(batches->range, 2, MOST_BATCHES) || !is_constant(batches) ||
        (!keeps_columns && results != batches))
      continue;
    Stage joined = with_batch_fastest(ir, &along, *row);
    Meeting m = {c, joined, &down, totalled_column(c, &joined), batches->range.high, keeps_columns};
    if (m.column && meet(m, along_rows, down_columns)) return true;
  }
  return false;
}

bool keep_totals(Compilation *c, Stage *along, Stage *down) {
  if (along->schedule || down->schedule || down->groups || !along->rows.count ||
      !row_reductions(c->arena, down).count)
    return false;
  if (!is_map(c->arena, along)) return meet_along(c, *along, along, down);
  // A map's column may be any run of its last indices.
  for (int rows = along->rows.count - 1; rows > 0; rows--)
    if (meet_along(c, with_rows(c->ir, along, level_bit(rows) - 1), along, down)) return true;
  return false;
}
