#include "compiler/codegen/absorbed.h"

#include "compiler/codegen/accumulator.h"
#include "compiler/codegen/loads.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

enum { BATCH, INNER }; // the axes

// A block's tile of one target.
typedef struct {
  const Tensor *target;
  Local *cells;
} Cells;

typedef LIST(Cells) CellsList;

// One scatter, as a block goes through it.
typedef struct {
  Tile tile;
  const Expr *step; // null if there is only one
  Place place;
} AbsorbedScatter;

static const Expr *cell(Ir *ir, CellsList all, const Tensor *target, const Expr *at) {
  FOR_EACH (own, all)
    if (own->target->buffer == target->buffer)
      return local_element(ir, own->cells, target->type, (ExprList){&at, at != NULL, 1});
  return NULL;
}

static const Expr *own_cell_number(const Tile *tile) {
  Ir *ir = tile->ir;
  Axis axis = tile->layout->rows[INNER];
  const Expr *slot = tile->rows.loops[SLOT_LEVELS + INNER], *at = tile->row_threads[INNER];
  const Expr *lane = tile->rows.loops[LANE_LEVELS + INNER];
  if (slot) at = plus(ir, scaled(ir, slot, axis.threads), at);
  return lane ? plus(ir, scaled(ir, at, axis.vector), lane) : at;
}

static void declare_cells(Tile *tile, const Store *start, CellsList *all) {
  Ir *ir = tile->ir;
  const Tensor *target = start->target;
  Local *cells = local_of_type(ir, JOIN(ir->arena, target->name, "_tile"), target->type);
  Statement *declaration =
      add_statement(tile->e, (Statement){STATEMENT_DECLARE, cells, .shared = true});
  PUSH(ir->arena, declaration->extents, axis_tile(tile->layout->rows[INNER]));
  PUSH(ir->arena, *all, (Cells){target, cells});
  assign_each(tile->e, place_loops(&tile->rows, SLOT_MASK | LANE_MASK),
              cell(ir, *all, target, own_cell_number(tile)), start->value);
}

// The map's own loads are then under way while the block scatters.
static void settle_reads(Tile *tile, CellsList all) {
  Ir *ir = tile->ir;
  ExprList reads = stage_reads(ir->arena, &tile->stage), early = {0};
  FOR_EACH (read, reads) {
    const Expr *own = cell(ir, all, (*read)->as.tensor, own_cell_number(tile));
    if (own) {
      map_put(&tile->results, *read, own);
      PUSH(ir->arena, tile->done, *read);
    } else if (!is_led_by_data(ir->arena, (*read)->args, (*read)->count)) {
      PUSH(ir->arena, early, *read);
    }
  }
  Place place = place_copy(tile);
  load_reads(tile, &place, early);
  FOR_EACH (read, early) {
    map_put(&tile->results, *read, placed(&place, *read));
    PUSH(ir->arena, tile->done, *read);
  }
}

static void load_updates(AbsorbedScatter *scatter) {
  Tile *tile = &scatter->tile;
  load_reads(tile, &scatter->place, stage_roots(tile->ir->arena, &tile->stage));
}

// Updates that take one step are loaded at once, so that no scatter waits for another's loads.
static AbsorbedScatter start_scatter(const Tile *map, const Stage *stage) {
  Ir *ir = map->ir;
  AbsorbedScatter scatter = {*map, NULL, place_start(ir)};
  scatter.tile.stage = *stage;
  const Expr *zero = ir_integer(ir, 0), *updates = stage->rows.items[INNER];
  int threads = block_threads(map->layout);
  int64_t most = smaller(index_end(updates)->range.high, (int64_t)MOST_UPDATES_AT_ONCE * threads);
  Axis axis = {.serial = (int)larger(divide_up(most, threads), 1), .threads = threads, .vector = 1};
  const Expr *steps = tile_count(ir, index_end(updates), axis, NULL);
  if (!is_integer(steps, 1)) scatter.step = ir_index(ir, STEP_LEVEL, zero, steps, "step");
  scatter.place.clamped->images[BATCH] = scatter.place.raw->images[BATCH] =
      map->rows.clamped->images[BATCH];
  place_sweep(&scatter.place, (Sweep){updates, INNER, axis, scatter.step ? scatter.step : zero,
                                      map->thread, .whole = false});
  if (!scatter.step) load_updates(&scatter);
  return scatter;
}

// `first` is the offset, in any of the targets, of the block's first element.
static void make_update(AbsorbedScatter *scatter, const Store *store, CellsList all,
                        const Expr *first) {
  Emitter *e = scatter->tile.e;
  Ir *ir = e->ir;
  const Place *place = &scatter->place;
  const Expr *value = placed(place, store->value);
  Scope *around = e->scope;
  open_if(e, placed(place, store->condition));
  if (store->mode == STORE_FAULT) {
    add_statement(e, (Statement){STATEMENT_REPORT, .value = emit(e, value)});
  } else {
    const Expr *offset = placed(place, tensor_offset(ir, store->target, store->subscripts));
    const Expr *at = declare_constant(e, "cell", minus(ir, offset, first));
    const Expr *cells = ir_integer(ir, axis_tile(scatter->tile.layout->rows[INNER]));
    open_if(e, both(ir, simple(ir, OP_GREATER_EQUAL, at, ir_integer(ir, 0)), below(ir, at, cells)));
    if (store->mode == STORE_SET)
      assign(e, cell(ir, all, store->target, at), value);
    else
      evaluate(e, call(ir, TYPE_BOOL, "tk::atomic_at", cell(ir, all, store->target, NULL), at,
                       value, combiner_functor(ir, store->combine), NULL));
  }
  leave_to(e, around);
}

static void finish_scatter(AbsorbedScatter *scatter, CellsList all, const Expr *first) {
  Emitter *e = scatter->tile.e;
  Scope *around = e->scope;
  if (scatter->step) {
    open_loop(e, scatter->step, false);
    load_updates(scatter);
  }
  open_unrolled(e, place_loops(&scatter->place, SLOT_MASK), (ExprList){0});
  open_if(e, scatter->place.slots_inside);
  FOR_EACH (store, scatter->tile.stage.stores) make_update(scatter, store, all, first);
  leave_to(e, around);
}

static void wait_for_block(Emitter *e) {
  evaluate(e, call(e->ir, TYPE_BOOL, "__syncthreads", NULL));
}

void make_absorbed_scatters(Tile *tile) {
  Ir *ir = tile->ir;
  const Absorbed *absorbed = tile->layout->absorbed;
  CellsList all = {0};
  FOR_EACH (start, absorbed->starts) declare_cells(tile, start, &all);
  LIST(AbsorbedScatter) scatters = {0};
  FOR_EACH (stage, absorbed->scatters) PUSH(ir->arena, scatters, start_scatter(tile, stage));
  settle_reads(tile, all);
  const Expr *first = plus(
      ir, times(ir, tile->rows.clamped->images[BATCH], index_end(tile->stage.rows.items[INNER])),
      scaled(ir, tile->tile_numbers[INNER], axis_tile(tile->layout->rows[INNER])));
  add_comment(tile->e, "Make the updates that land in this block's tile");
  FOR_EACH (scatter, scatters) {
    wait_for_block(tile->e);
    finish_scatter(scatter, all, first);
  }
  wait_for_block(tile->e);
}
