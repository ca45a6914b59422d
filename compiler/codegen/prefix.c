#include "compiler/codegen/prefix.h"

#include "compiler/codegen/loads.h"
#include "compiler/codegen/passes.h"
#include "compiler/codegen/run.h"
#include "compiler/ir/simplify.h"
#include "runtime/base/text.h"

static bool is_listed(const ScanList *scans, const Expr *reduction) {
  FOR_EACH (scan, *scans)
    if (scan->reduction == reduction) return true;
  return false;
}

Prefixes prefixes_start(Tile *tile, OutputList outputs) {
  Arena *arena = tile->ir->arena;
  Prefixes prefixes = {.tile = tile};
  FOR_EACH (output, outputs) {
    ScanList scans = store_scans(tile->ir, &tile->stage, output->store);
    FOR_EACH (scan, scans)
      if (!is_listed(&prefixes.scans, scan->reduction)) PUSH(arena, prefixes.scans, *scan);
  }
  FOR_EACH (scan, prefixes.scans) {
    if (tile->layout->tile_sums) break;
    ExprList loops = place_loops(&tile->rows, SLOT_MASK | LANE_MASK);
    Accumulator carry =
        accumulator_named(tile->e, "carry", scan->reduction->op, scan->term->type, loops);
    double length = (double)index_extent(tile->ir, reduction_index(scan->reduction))->range.high;
    accumulator_expect(tile->e, &carry, length / axis_tile(tile->layout->column));
    PUSH(arena, prefixes.carries, carry);
  }
  return prefixes;
}

// Where a row's tiles leave their sums for scan number `number`.
static const Expr *tile_sums_address(const Prefixes *prefixes, int number) {
  const Tile *tile = prefixes->tile;
  Ir *ir = tile->ir;
  const Expr *tiles = tile->column_block_count;
  const Expr *first_block = minus(ir, tile->block, tile->column_block);
  const Expr *offset =
      plus(ir, scaled(ir, first_block, prefixes->scans.count), scaled(ir, tiles, number));
  return address_of(ir, tile->layout->tile_sums, scaled(ir, offset, WORDS_FOR_A_TILE));
}

static void call_helpers(const Prefixes *prefixes, int number, const Expr *terms) {
  const Tile *tile = prefixes->tile;
  Ir *ir = tile->ir;
  const Scan *scan = &prefixes->scans.items[number];
  Op op = scan->reduction->op;
  const Expr *identity = combiner_identity(ir, op, terms->type),
             *functor = combiner_functor(ir, op);
  const Expr *exclusive = ir_bool(ir, scan->exclusive);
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

static void scan_tile(Prefixes *prefixes, Place *place, int number) {
  Emitter *e = prefixes->tile->e;
  Ir *ir = e->ir;
  const Scan *scan = &prefixes->scans.items[number];
  Type type = scan->term->type;
  ExprList rows = place_loops(place, (SLOT_MASK | LANE_MASK) & ~COLUMN_MASK), subscripts = {0};
  FOR_EACH (loop, rows) PUSH(ir->arena, subscripts, *loop);
  for (int level = SLOT_LEVELS + COLUMN; level < TILE_LEVELS; level += LANE_LEVELS - SLOT_LEVELS)
    PUSH(ir->arena, subscripts, place->loops[level] ? place->loops[level] : ir_integer(ir, 0));
  Local *local = local_of_type(ir, scan->reduction->name ? scan->reduction->name : "running", type);
  const Expr *element = declare_array(e, local, type, subscripts);

  const Expr *inside = both(ir, place->slots_inside, place->lanes_inside);
  const Expr *term = simple(ir, OP_SELECT, inside, placed(place, scan->term),
                            combiner_identity(ir, scan->reduction->op, type));
  // The helpers compare terms where the printer cannot guard them; see compiler/cuda/negation.h.
  bool compares = scan->reduction->op == OP_MAXIMUM || scan->reduction->op == OP_MINIMUM;
  if (compares && type_is_integer(type)) term = call(ir, type, "tk::opaque", term, NULL);
  assign_each(e, place_loops(place, SLOT_MASK | LANE_MASK), element, term);
  Scope *around = e->scope;
  open_unrolled(e, rows, (ExprList){0});
  call_helpers(prefixes, number, local_element(ir, local, type, rows));
  leave_to(e, around);
  const Accumulator *carry = prefixes->carries.count ? &prefixes->carries.items[number] : NULL;
  if (carry && carry->banked) {
    assign_each(e, place_loops(place, SLOT_MASK | LANE_MASK), element,
                ir_op(ir, OP_ADD, element, carry->banked));
    accumulator_bank(e, carry);
  }
  place_settle(place, scan->reduction, element);
}

void prefixes_step(Prefixes *prefixes, Place *place) {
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
