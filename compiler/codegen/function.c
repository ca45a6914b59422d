#include "compiler/codegen/function.h"

#include "compiler/codegen/absorbed.h"
#include "compiler/codegen/accumulator.h"
#include "compiler/codegen/dealing.h"
#include "compiler/codegen/exchange.h"
#include "compiler/codegen/in_place.h"
#include "compiler/codegen/passes.h"
#include "compiler/codegen/prefetch.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"

#include "compiler/codegen/prefix.h"
#include "compiler/codegen/run.h"
#include "compiler/codegen/staging.h"
#include "compiler/codegen/tally.h"
#include "runtime/base/text.h"

static const Expr *axis_tiles(Ir *ir, const Layout *layout, int number) {
  Axis axis = layout->rows[number];
  bool shifts = number == layout->axis_count - 1 && layout->store_alignment;
  const Expr *extent = point_count(ir, axis.indices.items, axis.indices.count);
  if (!shifts) return tile_count(ir, extent, axis, NULL);
  const Expr *tiles = tile_count(ir, extent, axis, ir_integer(ir, layout->store_alignment - 1));
  return simple(ir, OP_MIN, tiles, extent); // an empty axis has nothing to be moved back to
}

static const Expr *row_tiles(Ir *ir, const Layout *layout) {
  const Expr *tiles = ir_integer(ir, 1);
  for (int i = 0; i < layout->axis_count; i++) tiles = times(ir, tiles, axis_tiles(ir, layout, i));
  return tiles;
}

static const Expr *blocks_for_a_row(Ir *ir, const Stage *stage, const Layout *layout) {
  if (!layout->tile_sums) return ir_integer(ir, layout->cluster ? layout->cluster : 1);
  const Expr *most_shift = ir_integer(ir, layout->peeled ? layout->column.vector - 1 : 0);
  const Expr *extent = index_extent(ir, stage_columns(ir->arena, stage).items[0]);
  const Expr *tiles = tile_count(ir, extent, layout->column, most_shift);
  return simple(ir, OP_MIN, tiles, extent);
}

const Expr *layout_tiles(Ir *ir, const Stage *stage, const Layout *layout) {
  return times(ir, row_tiles(ir, layout), blocks_for_a_row(ir, stage, layout));
}

static const ExprMap *joined_row_reductions(Rewrite *joining, const Stage *stage) {
  Arena *arena = joining->ir->arena;
  ExprMap *joined = NEW(arena, ExprMap);
  joined->arena = arena;
  ExprList reductions = row_reductions(arena, stage);
  FOR_EACH (reduction, reductions) map_put(joined, rewrite(joining, *reduction), *reduction);
  return joined;
}

// Gives the stage one row for each axis.
static void join_axes(Tile *tile, const Stage *stage, const Expr **exchanged) {
  const Layout *layout = tile->layout;
  tile->stage = (Stage){.groups = stage->groups};
  FOR_EACH (store, stage->stores) {
    Reindexing to = reindexing_start(tile->ir);
    for (int i = 0; i < layout->axis_count; i++)
      reindexing_join(&to, layout->rows[i].indices.items, layout->rows[i].indices.count);
    for (int i = stage->rows.count; i < store->indices.count; i++)
      reindexing_keep(&to, store->indices.items[i]);
    Stage one = {.stores = {(Store *)store, 1, 1}};
    one = reindexing_apply(&to, &one, layout->axis_count);
    tile->stage.rows = one.rows;
    PUSH(tile->ir->arena, tile->stage.stores, one.stores.items[0]);
  }
  Reindexing to = reindexing_start(tile->ir);
  for (int i = 0; i < layout->axis_count; i++)
    reindexing_join(&to, layout->rows[i].indices.items, layout->rows[i].indices.count);
  tile->stage.row_reductions = joined_row_reductions(to.rewrite, stage);
  *exchanged = rewrite(to.rewrite, layout->exchanged);
  if (!layout->peeled) return;
  reindexing_keep(&to, stage_columns(tile->ir->arena, stage).items[0]);
  tile->peeled_column = to.indices.items[layout->axis_count];
  tile->peeled = rewrite(to.rewrite, layout->peeled);
}

const Expr *declare_built_in(Emitter *e, const char *name, const char *spelling, int64_t count,
                             Statement **declaration) {
  if (count == 1) return ir_integer(e->ir, 0);
  Local *local = local_of_type(e->ir, name, TYPE_I32);
  local->range = (Range){0, count - 1};
  Statement *added = add_statement(e, (Statement){STATEMENT_DECLARE, local, .constant = true,
                                                  .value = spelled(e->ir, TYPE_I32, spelling)});
  if (declaration) *declaration = added;
  return local_element(e->ir, local, TYPE_I64, (ExprList){0});
}

static void deal_threads(Tile *tile) {
  const Layout *layout = tile->layout;
  Ir *ir = tile->ir;
  int threads = layout->column.threads, rows = row_threads(layout);
  const Expr *rest =
      layout->column_slowest ? modulo(ir, tile->thread, rows) : divided(ir, tile->thread, threads);
  tile->column_thread =
      layout->column_slowest ? divided(ir, tile->thread, rows) : modulo(ir, tile->thread, threads);
  for (int i = layout->axis_count - 1; i >= 0; i--) {
    tile->row_threads[i] = modulo(ir, rest, layout->rows[i].threads);
    rest = divided(ir, rest, layout->rows[i].threads);
  }
}

// Takes the fastest digit, below `count`, off `*number`, which is below `*total`.
static const Expr *take_digit(Ir *ir, const Expr **number, const Expr *count, bool last,
                              const char *name) {
  const Expr *digit = last ? *number : simple(ir, OP_MODULO, *number, count);
  *number = simple(ir, OP_FLOOR_DIVIDE, *number, count);
  bool known = is_constant(count) && digit->range.low >= 0 && digit->range.high < count->range.low;
  return known ? digit : position(ir, name, digit, count);
}

// The earlier axes are placed.
static const Expr *shift_to_align_stores(Tile *tile, const Expr *row) {
  Ir *ir = tile->ir;
  const Store *store = &tile->stage.stores.items[0];
  const Expr *first =
      substitute(ir, tensor_offset(ir, store->target, store->subscripts), row, index_low(row));
  Place earlier = place_copy(tile);
  return ir_name(modulo(ir, placed(&earlier, first), tile->layout->store_alignment), "early");
}

// Gives the tile the rows, and the part of them, that block `number` takes.
static void place_block(Tile *tile, const Expr *number) {
  Ir *ir = tile->ir;
  const Layout *layout = tile->layout;
  int last = layout->axis_count - 1;
  tile->column_block = take_digit(ir, &number, tile->column_block_count, false, "part");
  tile->rows = place_start(ir);
  for (int digit = last; digit >= 0; digit--) {
    int i = layout->turned_blocks && digit >= last - 1 ? 2 * last - 1 - digit : digit;
    const char *name = tile->stage.rows.items[i]->name;
    if (axis_tile(layout->rows[i]) > 1) name = arena_printf(ir->arena, "%s_tile", name);
    tile->tile_numbers[i] = take_digit(ir, &number, axis_tiles(ir, layout, i), digit == 0, name);
  }
  for (int i = 0; i <= last; i++) {
    const Expr *row = tile->stage.rows.items[i];
    if (i == last && layout->store_alignment) tile->row_shift = shift_to_align_stores(tile, row);
    place_sweep(&tile->rows,
                (Sweep){row, i, layout->rows[i], tile->tile_numbers[i], tile->row_threads[i],
                        i == last ? tile->row_shift : NULL, .whole = false});
    hoist(tile->e, (ExprList){&tile->rows.clamped->images[i], 1, 1}, ~level_bit(ROUND_LEVEL));
  }
}

static void look_ahead(const Tile *tile, const Expr *number) {
  Ir *ir = tile->ir;
  Tile ahead = *tile;
  const Expr *tiles = times(ir, row_tiles(ir, tile->layout), tile->column_block_count);
  const Expr *later = shifted(ir, number, tile->layout->lookahead);
  Scope *around = tile->e->scope;
  const Expr *exists = below(ir, later, tiles);
  if (is_integer(exists, 0)) return;
  open_if(tile->e, exists);
  place_block(&ahead, position(ir, "later", later, tiles));
  prefetch_rows(&ahead);
  leave_to(tile->e, around);
}

// How many blocks come before the one that scans the first tile.
static const Expr *leading_blocks(Ir *ir, const Layout *layout, const Expr *tiles) {
  return simple(ir, OP_MIN, tiles, ir_integer(ir, layout->totals_ahead));
}

// Totals tile number `block`, and opens the scope in which the block scans an earlier one.
static const Expr *total_ahead(Tile *tile, OutputList outputs) {
  Ir *ir = tile->ir;
  Tile ahead = *tile;
  const Expr *tiles = times(ir, row_tiles(ir, tile->layout), tile->column_block_count);
  const Expr *lead = leading_blocks(ir, tile->layout, tiles);
  Scope *around = tile->e->scope;
  add_comment(tile->e, "Total a later tile, which also brings it into the L2 cache");
  open_if(tile->e, below(ir, tile->block, tiles));
  place_block(&ahead, ahead.block = position(ir, "later", tile->block, tiles));
  post_tile_totals(&ahead, outputs);
  leave_to(tile->e, around);
  open_if(tile->e, simple(ir, OP_GREATER_EQUAL, tile->block, lead));
  return tile->block = position(ir, "tile", minus(ir, tile->block, lead), tiles);
}

// The place of a total's column, which is the same for every row.
static Place totals_place(Tile *tile, const Store *store) {
  Place place = place_start(tile->ir);
  place_sweep(&place, (Sweep){store_column(&tile->stage, store), COLUMN, tile->layout->column,
                              ir_integer(tile->ir, 0), tile->column_thread, NULL, .whole = false});
  return place;
}

static Output start_output(Tile *tile, const Store *store, Function *function) {
  Output output = {.store = store};
  if (store->target) output.offset = tensor_offset(tile->ir, store->target, store->subscripts);
  if (store->mode == STORE_ATOMIC && tile->layout->tallies)
    output.holder = declare_tally(tile, store, &function->shared_bytes);
  if (store->mode == STORE_TOTAL) {
    Place place = totals_place(tile, store);
    output.holder = accumulator_named(tile->e, "total", store->combine, store->value->type,
                                      place_loops(&place, COLUMN_MASK))
                        .state;
  }
  return output;
}

static void finish_output(Tile *tile, Output output) {
  Ir *ir = tile->ir;
  Store store = *output.store;
  if (store.mode == STORE_ATOMIC) {
    evaluate(tile->e, call(ir, TYPE_BOOL, ".flush", output.holder, NULL));
    return;
  }
  add_comment(tile->e, "Store this group's totals");
  Place place = totals_place(tile, &store);
  const Expr *group =
      plus(ir, scaled(ir, tile->block, row_threads(tile->layout)), tile->row_threads[0]);
  const Expr *subscripts[] = {group, store.subscripts[1]};
  // The stand-in keeps the accumulator's loops from being taken for the stage's indices.
  store.value = spelled(ir, store.value->type, "total");
  place_settle(&place, store.value, output.holder);
  store.mode = STORE_SET;
  Output partial = {&store, tensor_offset(ir, store.target, subscripts), NULL};
  emit_stores(tile, &place, (OutputList){&partial, 1, 1});
}

const Expr *take_tiles_in_turn(Tile *tile, const Expr *tiles) {
  Ir *ir = tile->ir;
  int slices = tile->layout->tallies ? tile->layout->tally_slices : 1; // each takes every tile
  int blocks = tile->layout->blocks / slices;
  const Expr *first = divided(ir, tile->block, slices);
  const Expr *round = ir_index(ir, ROUND_LEVEL, ir_integer(ir, 0),
                               divided_up(ir, minus(ir, tiles, first), blocks), "turn");
  open_loop(tile->e, round, false);
  return position(ir, "tile", plus(ir, scaled(ir, round, blocks), first), tiles);
}

static void emit_rows(Tile *tile, const Expr *exchanged, OutputList outputs) {
  Ir *ir = tile->ir;
  const Layout *layout = tile->layout;
  const Expr *number =
      layout->blocks ? take_tiles_in_turn(tile, row_tiles(ir, layout)) : tile->block;
  if (layout->totals_ahead) number = total_ahead(tile, outputs);
  if (layout->backward) {
    const Expr *tiles = times(ir, row_tiles(ir, layout), tile->column_block_count);
    number = position(ir, "tile", minus(ir, shifted(ir, tiles, -1), number), tiles);
  }
  if (layout->lookahead) look_ahead(tile, number);
  place_block(tile, number);
  if (exchanged) exchange_read(tile, exchanged);
  if (layout->absorbed) make_absorbed_scatters(tile);
  load_row_constants(tile);
  ExprList columns = stage_columns(ir->arena, &tile->stage);
  if (!layout->resident || columns.count != 1) {
    emit_passes(tile, NULL, outputs);
    return;
  }
  Place whole = column_place(tile, columns.items[0], tile->column_block,
                             column_shift(tile, columns.items[0]));
  emit_passes(tile, &whole, outputs);
}

Function lower_stage(Compilation *c, const Stage *stage, const Layout *layout) {
  Ir *ir = c->ir;
  Function function = {.threads = block_threads(layout),
                       .blocks = layout->blocks ? ir_integer(ir, layout->blocks)
                                                : layout_tiles(ir, stage, layout),
                       .resident_blocks = layout->resident_blocks,
                       .cluster = layout->cluster};
  if (layout->totals_ahead)
    function.blocks = plus(ir, function.blocks, leading_blocks(ir, layout, function.blocks));
  Emitter e = emitter_start(ir, &function.body, TILE_LEVELS);
  if (layout->longest_unrolled) e.longest_unrolled = layout->longest_unrolled;
  Tile tile = {c, ir, layout, .e = &e, .results.arena = c->arena};
  const Expr *exchanged;
  join_axes(&tile, stage, &exchanged);
  find_hazards(&tile, stage, &function);
  tile.column_block_count = blocks_for_a_row(ir, stage, layout);
  int64_t most_blocks = function.blocks->range.high;
  tile.block =
      declare_built_in(&e, "block", "blockIdx.x", most_blocks < INT32_MAX ? most_blocks : INT32_MAX,
                       &function.block_number);
  tile.thread =
      declare_built_in(&e, "thread", "threadIdx.x", function.threads, &function.thread_number);
  deal_threads(&tile);
  if (layout->cluster) {
    int reductions = row_reductions(c->arena, &tile.stage).count;
    evaluate(
        &e, call(ir, TYPE_BOOL, arena_printf(c->arena, "tk::start_cluster<%d>", reductions), NULL));
  }

  if (layout->staged) stage_shared_reads(&tile);

  OutputList outputs = {0};
  FOR_EACH (store, tile.stage.stores) {
    PUSH(c->arena, outputs, start_output(&tile, store, &function));
    if (store->target) PUSH(c->arena, function.written, store->target->buffer);
  }
  if (layout->tile_sums) PUSH(c->arena, function.written, layout->tile_sums->buffer);
  Scope *whole = e.scope;
  if (layout->is_dealt)
    emit_dealt_rows(&tile, stage, outputs, &function);
  else
    emit_rows(&tile, exchanged, outputs);
  leave_to(&e, whole);
  FOR_EACH (output, outputs)
    if (output->holder) finish_output(&tile, *output);
  return function;
}
