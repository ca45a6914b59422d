#include "compiler/codegen/passes.h"

#include "compiler/codegen/blockwise.h"
#include "compiler/codegen/in_place.h"
#include "compiler/codegen/loads.h"
#include "compiler/codegen/prefix.h"
#include "compiler/codegen/reductions.h"
#include "compiler/codegen/staging.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/online.h"
#include "runtime/base/text.h"

enum { FEWEST_STEPS_WITH_AN_INTERIOR = 4 };

const char *row_helper(const Tile *tile, const char *helper) {
  const Layout *layout = tile->layout;
  int threads = layout->column.threads, block = block_threads(layout);
  int stride = layout->column_slowest ? row_threads(layout) : 1;
  if (block == threads) return arena_printf(tile->ir->arena, "%s<%d>", helper, threads);
  if (stride == 1) return arena_printf(tile->ir->arena, "%s<%d, %d>", helper, threads, block);
  return arena_printf(tile->ir->arena, "%s<%d, %d, %d>", helper, threads, block, stride);
}

const Expr *column_shift(Tile *tile, const Expr *column) {
  Ir *ir = tile->ir;
  const Expr *read = tile->peeled;
  if (!read || column != tile->peeled_column) return NULL;
  const Expr *first =
      substitute(ir, tensor_offset(ir, read->as.tensor, read->args), column, index_low(column));
  Place place = place_copy(tile);
  return modulo(ir, placed(&place, first), tile->layout->column.vector);
}

static Place sweep_column(Tile *tile, const Expr *column, const Expr *tile_number,
                          const Expr *shift, bool whole) {
  Place place = place_copy(tile);
  place_sweep(&place,
              (Sweep){column, COLUMN, tile->layout->column, tile_number, tile->column_thread, shift,
                      whole, tile->sharers, tile->layout->slots_adjoin});
  use_staging(tile, column, &place);
  return place;
}

Place column_place(Tile *tile, const Expr *column, const Expr *tile_number, const Expr *shift) {
  return sweep_column(tile, column, tile_number, shift, false);
}

// A row that is dealt fewer lanes than the whole warp's takes one step.
static const Expr *column_steps(const Tile *tile, const Expr *extent, const Expr *shift) {
  Axis column = tile->layout->column;
  if (tile->share) column.threads = (int)tile->sharers->range.high;
  return tile_count(tile->ir, extent, column, shift);
}

static const Expr *step_length(const Tile *tile) {
  Axis column = tile->layout->column;
  return tile->share ? scaled(tile->ir, tile->sharers, (int64_t)column.serial * column.vector)
                     : ir_integer(tile->ir, axis_tile(column));
}

// Opens the loop over the tiles of a column that is not held whole.
static Place stream_column(Tile *tile, const Expr *column, const Expr **step) {
  Ir *ir = tile->ir;
  Place rows = place_copy(tile);
  const Expr *zero = ir_integer(ir, 0), *shift = column_shift(tile, column);
  const Expr *extent = placed(&rows, index_extent(ir, column));
  const Expr *steps = column_steps(tile, extent, shift);
  if (shift) steps = simple(ir, OP_SELECT, below(ir, zero, extent), steps, zero);
  *step = is_integer(steps, 1) ? zero : ir_index(ir, STEP_LEVEL, zero, steps, "step");
  Place place = column_place(tile, column, *step, shift);
  if (*step != zero) {
    hoist(tile->e, (ExprList){&place.slots_inside, 1, 1}, ~level_bit(ROUND_LEVEL));
    open_loop(tile->e, *step, false);
  }
  refill_staging(tile, column, *step);
  return place;
}

// Where lanes must be masked at a row's ends, the tiles between get code of their own with no mask.
static void stream_reductions(Reductions *pass, const Expr *column) {
  Tile *tile = pass->tile;
  Ir *ir = tile->ir;
  const Expr *step, *zero = ir_integer(ir, 0);
  ExprList terms = {0};
  FOR_EACH (reducer, pass->reducers) PUSH(ir->arena, terms, reduction_body(reducer->reduction));
  Prefixes prefixes = ragged_prefixes_start(tile, column, terms);
  Place any = stream_column(tile, column, &step);
  reductions_bank(pass, step);
  // The rows of a warp scan together, so they cannot take different branches.
  if (!prefixes.scans.count && !is_integer(any.column_lane_inside, 1) &&
      step->range.high >= FEWEST_STEPS_WITH_AN_INTERIOR - 1) {
    const Expr *length = step_length(tile);
    const Expr *shift = column_shift(tile, column);
    const Expr *first = minus(ir, times(ir, step, length), shift ? shift : zero);
    const Expr *interior = both(ir, simple(ir, OP_GREATER_EQUAL, first, zero),
                                below(ir, shifted(ir, plus(ir, first, length), -1),
                                      placed(&any, index_extent(ir, column))));
    interior = declare_constant(tile->e, "interior", interior);
    Scope *around = tile->e->scope;
    open_if(tile->e, interior);
    Place whole = sweep_column(tile, column, step, shift, true);
    reductions_step(pass, &whole, (ExprList){0});
    leave_to(tile->e, around);
    open_if(tile->e, simple(ir, OP_NOT, interior));
  }
  prefixes_step(&prefixes, &any);
  reductions_step(pass, &any, (ExprList){0});
}

static bool can_run(const Tile *tile, const Expr *reduction, const ExprList *beside) {
  Arena *arena = tile->ir->arena;
  const Expr *top = beside ? followed_maximum(tile->ir, reduction) : NULL;
  if (top && !list_holds(beside, top)) top = NULL;
  ExprList within = row_reductions_under(arena, &tile->stage, (ExprList){&reduction, 1, 1});
  FOR_EACH (other, within)
    if (*other != reduction && *other != top && !map_get(&tile->results, *other)) return false;
  return true;
}

// The reductions that can go next. Where a second pass would read the row again, they include the
// sums that can follow a running maximum.
static ExprList next_reductions(const Tile *tile, ExprList all, bool online) {
  ExprList next = {0};
  FOR_EACH (reduction, all) {
    if (map_get(&tile->results, *reduction)) continue;
    if (next.count && reduction_index(*reduction) != reduction_index(next.items[0])) continue;
    if (can_run(tile, *reduction, online ? &next : NULL)) PUSH(tile->ir->arena, next, *reduction);
  }
  return next;
}

// What is still to be worked out, once `current` is done.
static ExprList later_roots(const Tile *tile, ExprList all, ExprList current) {
  ExprList roots = stage_roots(tile->ir->arena, &tile->stage);
  FOR_EACH (reduction, all) {
    if (!map_get(&tile->results, *reduction) && !list_holds(&current, *reduction))
      PUSH(tile->ir->arena, roots, reduction_body(*reduction));
  }
  return roots;
}

static bool is_no_row_reduction(const Expr *expr, const void *stage) {
  return !is_row_reduction(stage, expr);
}

// A cluster's blocks then wait for each other once, rather than twice. But exponentials that are
// needed again must be taken against the row's own maximum.
static bool follows_in_a_cluster(const Tile *tile, ExprList all) {
  if (!tile->layout->cluster) return false;
  ExprList next = next_reductions(tile, all, true), later = later_roots(tile, all, next);
  later = walk_all(tile->ir->arena, later.items, later.count, is_no_row_reduction, &tile->stage);
  FOR_EACH (reduction, next) {
    const Following *following = following_of(tile->ir, *reduction);
    if (following && list_holds(&later, following->power)) return false;
  }
  return true;
}

static void reduce_rows(Tile *tile, Place *resident) {
  Emitter *e = tile->e;
  ExprList all = row_reductions(tile->ir->arena, &tile->stage), next;
  while ((next = next_reductions(tile, all, !resident || follows_in_a_cluster(tile, all))).count) {
    Reductions pass = reductions_start(tile, next);
    Scope *around = e->scope;
    Place held = resident ? *resident : (Place){0};
    if (resident)
      reductions_step(&pass, &held, later_roots(tile, all, next));
    else
      stream_reductions(&pass, reduction_index(next.items[0]));
    leave_to(e, around);
    reductions_finish(&pass);
    FOR_EACH (reduction, next) {
      if (resident) place_settle(resident, *reduction, map_get(&tile->results, *reduction));
    }
  }
}

// The bounds of a dealt column are left out, since the lanes have been given them.
static ExprList output_roots(const Tile *tile, OutputList outputs) {
  ExprList roots = {0};
  FOR_EACH (output, outputs) {
    Store store = *output->store;
    if (tile->layout->is_dealt && store_column(&tile->stage, &store))
      store.indices = list_slice(store.indices, tile->stage.rows.count + 1, store.indices.count);
    store_roots(tile->ir->arena, &store, &roots);
  }
  return roots;
}

static void announce(Tile *tile, OutputList outputs) {
  if (!tile->done.count) return;
  Text text = {.arena = tile->ir->arena};
  FOR_EACH (output, outputs) {
    const Output *first = outputs.items;
    while (first->store->target != output->store->target) first++;
    if (output->store->target && first == output)
      text_printf(&text, "%s%s", text.length ? ", " : "Store ", output->store->target->name);
  }
  add_comment(tile->e, text.length ? text_string(&text) : "Report a bounds error");
}

static void store_along(Tile *tile, Place *resident, const Expr *column, OutputList outputs) {
  Scope *around = tile->e->scope;
  announce(tile, outputs);
  ExprList roots = output_roots(tile, outputs);
  Prefixes prefixes = tile->layout->scans_ragged_rows ? ragged_prefixes_start(tile, column, roots)
                                                      : prefixes_start(tile, outputs);
  const Expr *step;
  Place place = resident ? *resident : stream_column(tile, column, &step);
  prefixes_step(&prefixes, &place);
  if (tile->layout->loads_by_slot && !prefixes.scans.count) {
    open_unrolled(tile->e, place_loops(&place, level_bit(SLOT_LEVELS + COLUMN)), (ExprList){0});
    place.loops[SLOT_LEVELS + COLUMN] = NULL;
    open_if(tile->e, place.column_slot_inside);
    if (place.slots_inside == place.column_slot_inside)
      place.slots_inside = ir_bool(tile->ir, true);
  }
  load_reads(tile, &place, roots);
  reduce_blocks(tile, &place, roots);
  emit_stores(tile, &place, outputs);
  leave_to(tile->e, around);
}

static void store_once_a_row(Tile *tile, OutputList outputs) {
  Ir *ir = tile->ir;
  const Expr *zero = ir_integer(ir, 0);
  const Expr *leads = both(ir, simple(ir, OP_EQUAL, tile->column_thread, zero),
                           simple(ir, OP_EQUAL, tile->column_block, zero));
  Scope *around = tile->e->scope;
  announce(tile, outputs);
  open_if(tile->e, leads);
  Place place = place_copy(tile);
  load_reads(tile, &place, output_roots(tile, outputs));
  emit_stores(tile, &place, outputs);
  leave_to(tile->e, around);
}

static OutputList outputs_along(const Tile *tile, OutputList outputs, const Expr *column) {
  OutputList along = {0};
  FOR_EACH (output, outputs) {
    if (store_column(&tile->stage, output->store) == column) PUSH(tile->ir->arena, along, *output);
  }
  return along;
}

void emit_passes(Tile *tile, Place *resident, OutputList outputs) {
  reduce_rows(tile, resident);
  load_before_stores(tile, resident);
  ExprList columns = stage_columns(tile->ir->arena, &tile->stage);
  FOR_EACH (column, columns) {
    OutputList along = outputs_along(tile, outputs, *column);
    if (along.count) store_along(tile, resident, *column, along);
  }
  OutputList once = outputs_along(tile, outputs, NULL);
  if (once.count) store_once_a_row(tile, once);
}
