#include "compiler/codegen/prefix.h"

#include "compiler/codegen/loads.h"
#include "compiler/codegen/passes.h"
#include "compiler/codegen/run.h"
#include "compiler/ir/simplify.h"
#include "runtime/base/text.h"

#include <math.h>

static const char *pair_type(Ir *ir, const Scan *scan) {
  return arena_printf(ir->arena, "%s<%s, %s>", online_sum.state, type_info[scan->score->type].cuda,
                      type_info[scan->term->type].cuda);
}

static const Expr *state_of(Ir *ir, const Scan *scan, const Expr *term, const Expr *score) {
  return scan->following ? call(ir, term->type, pair_type(ir, scan), score, term, NULL) : term;
}

static const Expr *starting_state(Ir *ir, const Scan *scan) {
  const Expr *score = scan->score ? identity_of(ir, online_sum.of_values, scan->score->type) : NULL;
  return state_of(ir, scan, identity_of(ir, scan->reduction->op, scan->term->type), score);
}

static const Expr *merging_functor(const Tile *tile, const Scan *scan) {
  Ir *ir = tile->ir;
  if (!scan->following) return combiner_functor(ir, scan->reduction->op);
  Place rows = place_copy(tile);
  const Expr *rate = rate_times(ir, scan->following->rate, scan->score->type, M_LOG2E);
  return call(ir, TYPE_BOOL, online_sum.merge, placed(&rows, rate), NULL);
}

static Local *local_for_states(Ir *ir, const Scan *scan, const char *name) {
  Local *local = local_of_type(ir, name, scan->term->type);
  if (scan->following) local->type = pair_type(ir, scan);
  return local;
}

// A thread's loops over the rows that the scan tells apart. Features share one that lacks them.
static Levels row_loops(const Scan *scan) {
  Levels loops = 0;
  for (int axis = 0; axis < MAX_AXES; axis++)
    if (scan->reduction->needs & level_bit(axis))
      loops |= level_bit(SLOT_LEVELS + axis) | level_bit(LANE_LEVELS + axis);
  return loops;
}

static Accumulator start_carry(Tile *tile, const Scan *scan) {
  Ir *ir = tile->ir;
  Accumulator carry =
      accumulator_from(tile->e, scan->reduction->op, local_for_states(ir, scan, "carry"),
                       starting_state(ir, scan), place_loops(&tile->rows, row_loops(scan)));
  double length = (double)index_extent(ir, reduction_index(scan->reduction))->range.high;
  if (!scan->following)
    accumulator_expect(tile->e, &carry, length / axis_tile(tile->layout->column));
  return carry;
}

Prefixes prefixes_start(Tile *tile, OutputList outputs) {
  Arena *arena = tile->ir->arena;
  Store *stores = NEW_ARRAY(arena, Store, outputs.count);
  for (int i = 0; i < outputs.count; i++) stores[i] = *outputs.items[i].store;
  Prefixes prefixes = {tile,
                       .scans = distinct_scans(tile->ir, &tile->stage, stores, outputs.count)};
  FOR_EACH (scan, prefixes.scans)
    if (!tile->layout->tile_sums) PUSH(arena, prefixes.carries, start_carry(tile, scan));
  return prefixes;
}

Prefixes ragged_prefixes_start(Tile *tile, const Expr *column, ExprList roots) {
  Prefixes prefixes = {.tile = tile};
  if (tile->layout->scans_ragged_rows) prefixes.scans = ragged_scans(tile->ir, column, roots);
  FOR_EACH (scan, prefixes.scans) PUSH(tile->ir->arena, prefixes.carries, start_carry(tile, scan));
  if (!prefixes.scans.count || !tile->share) return prefixes;
  Ir *ir = tile->ir;
  Place rows = place_copy(tile);
  const Expr *has_terms = below(ir, ir_integer(ir, 0), placed(&rows, index_extent(ir, column)));
  prefixes.lanes = declare_constant(tile->e, "scanning_lanes",
                                    call(ir, TYPE_U32, "tk::lanes_where", has_terms, NULL));
  return prefixes;
}

// Where a row's tiles leave their sums for scan number `number`.
static const Expr *tile_sums_address(const Prefixes *prefixes, int number) {
  const Tile *tile = prefixes->tile;
  Ir *ir = tile->ir;
  const Expr *tiles = tile->column_block_count;
  const Expr *first_block = minus(ir, tile->block, tile->column_block);
  int values = 0, before = 0;
  for (int i = 0; i < prefixes->scans.count; i++) {
    if (i == number) before = values;
    values += values_in_state(&prefixes->scans.items[i]);
  }
  const Expr *offset = plus(ir, scaled(ir, first_block, values), scaled(ir, tiles, before));
  return address_of(ir, tile->layout->tile_sums, scaled(ir, offset, WORDS_FOR_A_TILE));
}

static void call_helpers(const Prefixes *prefixes, int number, const Expr *terms) {
  const Tile *tile = prefixes->tile;
  Ir *ir = tile->ir;
  const Scan *scan = &prefixes->scans.items[number];
  const Expr *identity = starting_state(ir, scan), *functor = merging_functor(tile, scan);
  const Expr *exclusive = ir_bool(ir, scan->exclusive);
  if (tile->share) {
    evaluate(tile->e,
             call(ir, TYPE_BOOL, ".scan", tile->share, prefixes->lanes, terms,
                  prefixes->carries.items[number].state, identity, functor, exclusive, NULL));
    return;
  }
  if (!tile->layout->tile_sums) {
    evaluate(tile->e,
             call(ir, TYPE_BOOL, row_helper(tile, "tk::scan"), terms,
                  prefixes->carries.items[number].state, identity, functor, exclusive, NULL));
    return;
  }
  const Expr *sums = tile_sums_address(prefixes, number);
  if (prefixes->totals_only || !tile->layout->totals_ahead)
    evaluate(tile->e, call(ir, TYPE_BOOL, row_helper(tile, "tk::post_total"), terms, sums,
                           tile->column_block, tile->column_block_count, identity, functor, NULL));
  if (!prefixes->totals_only)
    evaluate(tile->e, call(ir, TYPE_BOOL, row_helper(tile, "tk::scan_across_blocks"), terms, sums,
                           tile->column_block, tile->column_block_count, identity, functor,
                           exclusive, NULL));
}

static void settle_scan(Ir *ir, Place *place, const Scan *scan, const Expr *state) {
  const Following *following = scan->following;
  if (following) {
    place_settle(place, following->top, call(ir, scan->score->type, ".maximum", state, NULL));
    place_settle(place, scan->reduction, call(ir, state->type, online_sum.finish, state, NULL));
    state = placed(place, finished_sum(ir, following));
  }
  if (scan->when)
    state = simple(ir, OP_SELECT, placed(place, scan->when), state, starting_state(ir, scan));
  place_settle(place, scan->reduction, state);
}

static void scan_tile(Prefixes *prefixes, Place *place, int number) {
  Emitter *e = prefixes->tile->e;
  Ir *ir = e->ir;
  const Scan *scan = &prefixes->scans.items[number];
  Type type = scan->term->type;
  ExprList rows = place_loops(place, row_loops(scan)), subscripts = {0};
  ExprList points = place_loops(place, row_loops(scan) | COLUMN_MASK);
  FOR_EACH (loop, rows) PUSH(ir->arena, subscripts, *loop);
  for (int level = SLOT_LEVELS + COLUMN; level < TILE_LEVELS; level += LANE_LEVELS - SLOT_LEVELS)
    PUSH(ir->arena, subscripts, place->loops[level] ? place->loops[level] : ir_integer(ir, 0));
  Local *local =
      local_for_states(ir, scan, scan->reduction->name ? scan->reduction->name : "running");
  const Expr *element = declare_array(e, local, type, subscripts);

  const Expr *inside = both(ir, place->column_slot_inside, place->column_lane_inside);
  const Expr *term = simple(ir, OP_SELECT, inside, placed(place, scan->term),
                            identity_of(ir, scan->reduction->op, type));
  const Expr *score = placed(place, scan->score);
  if (score)
    score =
        simple(ir, OP_SELECT, inside, score, identity_of(ir, online_sum.of_values, score->type));
  // The helpers compare terms where the printer cannot guard them; see compiler/cuda/negation.h.
  bool compares = scan->reduction->op == OP_MAXIMUM || scan->reduction->op == OP_MINIMUM;
  if (compares && type_is_integer(type)) term = call(ir, type, "tk::opaque", term, NULL);
  assign_each(e, points, element, state_of(ir, scan, term, score));
  Scope *around = e->scope;
  open_unrolled(e, rows, (ExprList){0});
  call_helpers(prefixes, number, local_element(ir, local, type, rows));
  leave_to(e, around);
  const Accumulator *carry = prefixes->carries.count ? &prefixes->carries.items[number] : NULL;
  if (carry && carry->banked) {
    assign_each(e, points, element, ir_op(ir, OP_ADD, element, carry->banked));
    accumulator_bank(e, carry);
  }
  settle_scan(ir, place, scan, element);
}

void prefixes_step(Prefixes *prefixes, Place *place) {
  if (!prefixes->scans.count) return;
  ExprList terms = {0};
  FOR_EACH (scan, prefixes->scans) PUSH(prefixes->tile->ir->arena, terms, scan->term);
  load_reads(prefixes->tile, place, terms);
  for (int i = 0; i < prefixes->scans.count; i++) scan_tile(prefixes, place, i);
}

void post_tile_totals(Tile *tile, OutputList outputs) {
  const Expr *column = store_column(&tile->stage, outputs.items[0].store);
  Place place = column_place(tile, column, tile->column_block, column_shift(tile, column));
  Prefixes prefixes = prefixes_start(tile, outputs);
  prefixes.totals_only = true;
  prefixes_step(&prefixes, &place);
}
