#include "compiler/transform/long_rows.h"

#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/hazard.h"
#include "compiler/stage/limit.h"
#include "compiler/stage/ragged.h"
#include "compiler/transform/parts.h"

enum { MOST_PARTS_IN_ALL = 1 << 30 };

static const Tensor *list_of(Compilation *c, const char *name, Type type, const Expr *length,
                             int fields) {
  const Expr *shape[] = {length, ir_integer(c->ir, fields)};
  return scratch_tensor(c, name, type, 2, COPY_ARRAY(c->arena, shape, 2));
}

static const LongRows *make_lists(Compilation *c, const Expr *row_count, Room room,
                                  RowLimits limits) {
  Ir *ir = c->ir;
  // Each listed row has at most one part that is not full.
  const Expr *parts =
      plus(ir, divided(ir, room.terms, limits.part),
           simple(ir, OP_MIN, row_count, divided(ir, room.terms, limits.longest_if_busy)));
  parts = simple(ir, OP_MIN, shifted(ir, parts, 1), ir_integer(ir, MOST_PARTS_IN_ALL));
  Type row_type = range_fits(row_count->range, TYPE_I32) ? TYPE_I32 : TYPE_I64;
  LongRows lists = {limits,
                    room.length,
                    parts,
                    list_of(c, "list_lengths", TYPE_I64, ir_integer(ir, 1), COUNT_FIELDS),
                    list_of(c, "long_rows", row_type, row_count, 1),
                    list_of(c, "spans", TYPE_I32, parts, SPAN_FIELDS),
                    list_of(c, "parts", TYPE_I64, parts, PART_FIELDS)};
  return COPY_ARRAY(c->arena, &lists, 1);
}

static const Expr *field(Ir *ir, const Tensor *list, const Expr *entry, int number) {
  const Expr *subscripts[] = {entry, ir_integer(ir, number)};
  return simple_cast(ir, TYPE_I64, ir_read(ir, list, subscripts));
}

// The lists' own values are in range already, but this lets the prover know.
static const Expr *clamped(Ir *ir, const Expr *value, int64_t low, const Expr *high) {
  return simple(ir, OP_MAX, simple(ir, OP_MIN, value, high), ir_integer(ir, low));
}

typedef struct {
  Compilation *c;
  const LongRows *lists;
  const Expr *overflows;
  Stage listed; // what is left to do, with the listed rows first and then the features
  const Expr *column;
  ExprList checks; // bounds checks along the column, which the first parts report themselves
} Divider;

// The short rows' stage has begun the new version, and left the long rows' elements as they were.
static const Expr *read_new_version(Rewrite *self, const Expr *expr, const Expr *const *args) {
  const Stage *stage = self->context;
  FOR_EACH (store, stage->stores)
    if (expr->op == OP_READ && store->target && store->target->previous == expr->as.tensor)
      return ir_read(self->ir, store->target, args);
  return NULL;
}

// `start` gives a store's first `count` indices their images.
static Store moved_store(const Store *store, Reindexing start, int count) {
  for (int i = count; i < store->indices.count; i++)
    reindexing_keep(&start, store->indices.items[i]);
  Store moved = store_rewrite(start.rewrite, store);
  moved.indices = start.indices;
  return moved;
}

static Reindexing onto_listed_rows(const Divider *d, const Stage *stage, ExprList ragged) {
  Ir *ir = d->c->ir;
  const Expr *count = d->lists->rows->shape[0];
  const Expr *entry = ir_index(ir, 0, ir_integer(ir, 0), count, "listed");
  Reindexing to = reindexing_start(ir);
  to.rewrite->context = (void *)stage;
  to.rewrite->after = read_new_version;
  PUSH(ir->arena, to.indices, entry);
  const Expr *row = clamped(ir, field(ir, d->lists->rows, entry, 0), 0, shifted(ir, count, -1));
  unflatten(to.rewrite, ir_name(row, "row"), ragged.items, ragged.count);
  FOR_EACH (index, stage->rows)
    if (!list_holds(&ragged, *index)) reindexing_keep(&to, *index);
  return to;
}

static Stage over_listed_rows(const Divider *d, const Stage *stage, ExprList ragged) {
  Ir *ir = d->c->ir;
  Stage listed = {.rows = onto_listed_rows(d, stage, ragged).indices,
                  .live_rows = field(ir, d->lists->counts, ir_integer(ir, 0), COUNT_OF_ROWS)};
  FOR_EACH (store, stage->stores)
    PUSH(ir->arena, listed.stores,
         moved_store(store, onto_listed_rows(d, stage, ragged), stage->rows.count));
  return listed;
}

static const Expr *unless_overflowing(const Divider *d, const Expr *count) {
  return simple(d->c->ir, OP_SELECT, d->overflows, ir_integer(d->c->ir, 0), count);
}

static Parts lay_out_parts(const Divider *d) {
  Ir *ir = d->c->ir;
  const LongRows *lists = d->lists;
  ExprList rows = d->listed.rows, features = list_slice(rows, 1, rows.count);
  const Expr *zero = ir_integer(ir, 0), *entry = rows.items[0];
  const Expr *slot = ir_index(ir, 0, zero, lists->capacity, "part");
  Parts parts = {.c = d->c, .into = reindexing_start(ir), .partial.arena = ir->arena};
  PUSH(ir->arena, parts.into.indices, slot);
  FOR_EACH (index, features) reindexing_keep(&parts.into, *index);
  parts.stage.rows = parts.into.indices;
  parts.stage.live_rows = unless_overflowing(d, field(ir, lists->counts, zero, COUNT_OF_PARTS));
  parts.stage.note = "long rows are taken in parts";

  int64_t longest = index_extent(ir, d->column)->range.high / lists->limits.most_parts + 1;
  const Expr *length = clamped(ir, field(ir, lists->parts, slot, PART_LENGTH), 0,
                               ir_integer(ir, larger(longest, lists->limits.part)));
  const Expr *last = lists->length ? lists->length : ir_integer(ir, d->column->range.high);
  const Expr *low = clamped(ir, field(ir, lists->parts, slot, PART_LOW),
                            lists->length ? 0 : d->column->range.low, last);
  const Expr *end = plus(ir, low, length);
  if (lists->length) end = simple(ir, OP_MIN, end, lists->length);
  parts.inside = ir_index(ir, rows.count, low, end, d->column->name);
  parts.start = zero;
  Rewrite *into = parts.into.rewrite;
  into->images[0] =
      clamped(ir, field(ir, lists->parts, slot, PART_OWNER), 0, shifted(ir, index_end(entry), -1));
  into->images[rows.count] = parts.inside;

  const Expr *count = clamped(ir, field(ir, lists->spans, entry, SPAN_COUNT), 0,
                              ir_integer(ir, lists->limits.most_parts));
  parts.part = ir_index(ir, rows.count, zero, unless_overflowing(d, count), "part");
  const Expr *place = plus(ir, field(ir, lists->spans, entry, SPAN_FIRST), parts.part);
  PUSH(ir->arena, parts.subscripts, clamped(ir, place, 0, shifted(ir, lists->capacity, -1)));
  FOR_EACH (index, features) PUSH(ir->arena, parts.subscripts, *index);
  return parts;
}

static void set_checks_aside(Divider *d) {
  Arena *arena = d->c->arena;
  Stage rest = {.rows = d->listed.rows};
  ExprList first = first_reductions(arena, &d->listed);
  FOR_EACH (store, d->listed.stores) {
    if (store->mode == STORE_FAULT && store->value->op == OP_MAXIMUM &&
        list_holds(&first, store->value) && !store_column(&rest, store))
      PUSH(arena, d->checks, store->value);
    else
      PUSH(arena, rest.stores, *store);
  }
  d->listed = rest;
}

static void add_parts(Divider *d, Parts *parts, StageList *stages) {
  Ir *ir = d->c->ir;
  FOR_EACH (check, d->checks) {
    const Expr *term = rewrite(parts->into.rewrite, reduction_body(*check));
    PUSH(ir->arena, parts->stage.stores,
         (Store){.mode = STORE_FAULT,
                 .indices = parts->stage.rows,
                 .value = simple(ir, OP_MAXIMUM, parts->inside, term),
                 .condition = ir_bool(ir, true)});
  }
  d->checks.count = 0;
  if (parts->stage.stores.count) PUSH(ir->arena, *stages, parts->stage);
}

static void add_store_if(Ir *ir, Stage *stage, Store store, const Expr *condition) {
  store.condition = both(ir, condition, store.condition);
  PUSH(ir->arena, stage->stores, store);
}

// Has `merging` keep a result of each listed row for later stages, and gives its read.
static const Expr *keep_result(const Divider *d, Stage *merging, const Expr *result) {
  Compilation *c = d->c;
  Tensor *tensor = scratch_for(c, result->name ? result->name : "merged", merging->rows, result);
  const Expr **shape = (const Expr **)tensor->shape;
  shape[0] = simple(c->ir, OP_MIN, shape[0], d->lists->capacity);
  add_store_if(c->ir, merging, defining_stage(c, tensor).stores.items[0],
               simple(c->ir, OP_NOT, d->overflows));
  return ir_read(c->ir, tensor, merging->rows.items);
}

// Adds a stage that reduces each part, and has `merging` merge the parts of each row. The last such
// stage also makes the stores that have no column. Gives whether this is the last.
static bool reduce_parts(Divider *d, StageList *stages, Stage *merging) {
  Ir *ir = d->c->ir;
  ExprList taken = leading_reductions(ir, &d->listed, d->column, true);
  bool is_last = row_reductions(ir->arena, &d->listed).count == taken.count;
  bool keeps = !is_last || stores_along_rows(&d->listed);
  Parts parts = lay_out_parts(d);
  Rewrite *merged = rewrite_create(ir), *kept = rewrite_create(ir);
  FOR_EACH (reduction, taken) {
    const Expr *result = reduce_in_parts(&parts, *reduction);
    rewrite_as(merged, *reduction, result);
    if (keeps) rewrite_as(kept, *reduction, keep_result(d, merging, result));
  }
  add_parts(d, &parts, stages);
  FOR_EACH (store, d->listed.stores)
    if (is_last && !store_column(&d->listed, store))
      add_store_if(ir, merging, store_rewrite(merged, store), simple(ir, OP_NOT, d->overflows));
  d->listed = stage_rewrite(kept, &d->listed);
  return is_last;
}

// If the lists have overflowed, nothing was taken in parts, and each listed row is done whole.
static void add_whole_rows(const Divider *d, const Stage *listed, Stage *merging) {
  Ir *ir = d->c->ir;
  const Expr *low = index_low(d->column), *end = index_end(d->column);
  Rewrite *emptying = rewrite_create(ir);
  rewrite_as(emptying, end, simple(ir, OP_SELECT, d->overflows, end, low));
  Stage whole = stage_rewrite(emptying, listed);
  FOR_EACH (store, whole.stores) add_store_if(ir, merging, *store, d->overflows);
}

static void store_parts(Divider *d, StageList *stages) {
  Parts all = lay_out_parts(d);
  FOR_EACH (store, d->listed.stores) {
    if (!store_column(&d->listed, store)) continue;
    Parts own = lay_out_parts(d);
    PUSH(d->c->arena, own.into.indices, own.inside);
    PUSH(d->c->arena, all.stage.stores, moved_store(store, own.into, all.stage.rows.count + 1));
  }
  add_parts(d, &all, stages);
}

static Stage over_short_rows(Ir *ir, const Stage *stage, const Expr *column,
                             const LongRows *lists) {
  Rewrite *clamping = rewrite_create(ir);
  const Expr *low = index_low(column), *end = index_end(column);
  if (lists->length) {
    rewrite_as(clamping, low, clamped(ir, low, 0, lists->length));
    rewrite_as(clamping, end, clamped(ir, end, 0, lists->length));
  }
  Stage listing = stage_rewrite(clamping, stage);
  listing.long_rows = lists;
  return listing;
}

static bool can_run(Compilation *c, StageList stages) {
  FOR_EACH (stage, stages) {
    if (!longest_column(c->ir, stage) || stage_hazard(c->ir, stage) != HAZARD_NONE) return false;
    FOR_EACH (store, stage->stores)
      if (stage->live_rows && store->target && store->target->buffer->parameter < 0 &&
          !fits_scratch(c, store->target))
        return false;
  }
  return true;
}

StageList divide_long_rows(Compilation *c, const Stage *stage, RowLimits limits) {
  Ir *ir = c->ir;
  const Expr *column = stage_columns(c->arena, stage).items[0], *zero = ir_integer(ir, 0);
  Room room = room_for_terms(ir, stage, column);
  StageList stages = {0};
  if (!room.terms || !is_led_by_data(c->arena, &column->args[1], 1)) return stages;
  ExprList ragged = bounding_rows(c->arena, stage);
  Divider d = {c, make_lists(c, point_count(ir, ragged.items, ragged.count), room, limits),
               .column = NULL};
  // With room for one part no row is long, and a row index of one value would be simplified away.
  if (d.lists->capacity->range.high < 2) return stages;
  d.overflows = below(ir, d.lists->capacity, field(ir, d.lists->counts, zero, COUNT_OF_PARTS));
  const Stage listed = d.listed = over_listed_rows(&d, stage, ragged);
  d.column = stage_columns(c->arena, &listed).items[0];

  set_checks_aside(&d);

  PUSH(c->arena, stages, over_short_rows(ir, stage, column, d.lists));
  if (stage_columns(c->arena, stages.items).count != 1) return (StageList){0};
  for (bool is_last = false; !is_last;) {
    Stage merging = {.rows = listed.rows, .live_rows = listed.live_rows};
    is_last = reduce_parts(&d, &stages, &merging);
    if (is_last) add_whole_rows(&d, &listed, &merging);
    PUSH(c->arena, stages, merging);
  }
  store_parts(&d, &stages);
  return can_run(c, stages) ? stages : (StageList){0};
}
