#include "compiler/codegen/dealing.h"

#include "compiler/codegen/function.h"
#include "compiler/codegen/passes.h"
#include "compiler/codegen/run.h"
#include "compiler/codegen/shape.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/access.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/long_rows.h"
#include "runtime/base/text.h"

// An end or the extent of a column, which comes from data.
typedef struct {
  const char *name;
  const Expr *bound, *own; // in the stage's indices, and for the lane's row
} DataBound;

typedef struct {
  Tile *tile;
  int team, warps;
  const Expr *lane, *first_row, *last_row, *feature_tile;
  const Expr *stride; // from one lane's row to the next's
  LIST(DataBound) bounds;
} Dealer;

static const Expr *in_variable(Emitter *e, const char *name, const Expr *value) {
  value = emit(e, value);
  return value->count ? declare_constant(e, name, value) : value;
}

// A constant that is known to lie in `range`.
static const Expr *declare_within(Emitter *e, const char *name, const Expr *value, Range range) {
  Local *local = local_of_type(e->ir, name, range_fits(range, TYPE_I32) ? TYPE_I32 : TYPE_I64);
  local->range = range;
  add_statement(e,
                (Statement){STATEMENT_DECLARE, local, .constant = true, .value = emit(e, value)});
  return local_element(e->ir, local, TYPE_I64, (ExprList){0});
}

static const Expr *declare_object(Emitter *e, const char *name, const Expr *value) {
  Local *local = local_of_type(e->ir, name, TYPE_BOOL);
  local->type = "auto";
  add_statement(e, (Statement){STATEMENT_DECLARE, local, .value = emit(e, value)});
  return local_element(e->ir, local, TYPE_BOOL, (ExprList){0});
}

static const Expr *ask(Ir *ir, const Expr *object, const char *method) {
  return call(ir, TYPE_I64, method, object, NULL);
}

static Place place_at_row(const Tile *tile, const Expr *row) {
  Place place = place_start(tile->ir);
  const Expr *index = tile->stage.rows.items[0];
  place.clamped->images[0] = place.raw->images[0] =
      position(tile->ir, index->name, row, index_end(index));
  return place;
}

static const Expr *row_of_lane(const Dealer *dealer, const Expr *lane) {
  return plus(dealer->tile->ir, dealer->first_row, times(dealer->tile->ir, lane, dealer->stride));
}

// Finds the warp's rows and features, and gives the number of rows. The features' tiles are the
// slowest, so that L2 holds one tile's share of what is gathered.
static const Expr *place_warp(Dealer *dealer, const Stage *stage) {
  Tile *tile = dealer->tile;
  Ir *ir = tile->ir;
  const Layout *layout = tile->layout;
  const Expr *rows = index_end(tile->stage.rows.items[0]), *feature_tiles = ir_integer(ir, 1);
  if (stage->live_rows) {
    Place anywhere = place_start(ir);
    rows = declare_within(tile->e, "live_rows", placed(&anywhere, stage->live_rows),
                          (Range){0, rows->range.high});
  }
  if (layout->axis_count > 1)
    feature_tiles = tile_count(ir, index_end(tile->stage.rows.items[1]), layout->rows[1], NULL);
  const Expr *row_tiles = tile_count(ir, rows, layout->rows[0], NULL), *number = tile->block;
  int warp_rows = axis_tile(layout->rows[0]) / dealer->warps;
  dealer->stride = ir_integer(ir, 1);
  if (stage->live_rows) {
    // A list is spread over all the warps, and its neighbours, which are often alike, lie apart.
    const Expr *spread =
        simple(ir, OP_MIN, divided_up(ir, rows, dealer->warps),
               simple(ir, OP_FLOOR_DIVIDE, ir_integer(ir, layout->blocks), feature_tiles));
    row_tiles = in_variable(tile->e, "row_tiles", simple(ir, OP_MAX, row_tiles, spread));
    dealer->stride = scaled(ir, row_tiles, dealer->warps);
    warp_rows = 1;
  }
  if (layout->blocks) number = take_tiles_in_turn(tile, times(ir, row_tiles, feature_tiles));
  dealer->feature_tile =
      position(ir, "feature_tile", simple(ir, OP_FLOOR_DIVIDE, number, row_tiles), feature_tiles);
  if (!is_integer(feature_tiles, 1)) number = simple(ir, OP_MODULO, number, row_tiles);
  const Expr *warp = plus(ir, scaled(ir, number, dealer->warps), divided(ir, tile->thread, WARP));
  dealer->first_row = in_variable(tile->e, "first_row", scaled(ir, warp, warp_rows));
  return rows;
}

static const Expr *load_bound(Dealer *dealer, const Place *own, const char *name,
                              const Expr *bound) {
  Tile *tile = dealer->tile;
  const Expr *value = placed(own, bound);
  if (!is_led_by_data(tile->ir->arena, &bound, 1)) return value;
  value = in_variable(tile->e, JOIN(tile->ir->arena, "own_", name), value);
  PUSH(tile->ir->arena, dealer->bounds, (DataBound){name, bound, value});
  return value;
}

static const char *declare_limits(Emitter *e, RowLimits limits) {
  SkeletonShape shape = {.arena = e->ir->arena};
  shape_int(&shape, "LONGEST", limits.longest);
  shape_int(&shape, "BUSY", limits.busy);
  shape_int(&shape, "LONGEST_IF_BUSY", limits.longest_if_busy);
  shape_int(&shape, "PART", limits.part);
  shape_int(&shape, "MOST_PARTS", limits.most_parts);
  return instantiate(e, "", shape);
}

// Whether `bound` was outside the range from 0 to `length` that it is clamped to.
static const Expr *strays(Ir *ir, const Expr *bound, const Expr *length) {
  const Expr *given = bound;
  if (given->op == OP_MAX && is_integer(given->args[1], 0)) given = given->args[0];
  if (given->op == OP_MIN && given->args[1] == length) given = given->args[0];
  return length ? simple(ir, OP_NOT_EQUAL, given, bound) : ir_bool(ir, false);
}

// Gives whether the lane's row is listed. The stage has one column, whose bounds have been loaded.
static const Expr *list_long_rows(Dealer *dealer, const LongRows *lists, const Place *own,
                                  const Expr *has_row) {
  Emitter *e = dealer->tile->e;
  Ir *ir = e->ir;
  const Expr *column = stage_columns(ir->arena, &dealer->tile->stage).items[0];
  const Expr *zero = ir_integer(ir, 0), *low = placed(own, index_low(column));
  const Expr *terms =
      simple(ir, OP_SELECT, has_row, dealer->bounds.items[dealer->bounds.count - 1].own, zero);
  const Expr *is_stray = placed(own, simple(ir, OP_OR, strays(ir, index_low(column), lists->length),
                                            strays(ir, index_end(column), lists->length)));
  add_comment(e, "Leave the long rows to later launches");
  const char *limits = declare_limits(e, lists->limits);
  is_stray = in_variable(e, "is_stray", both(ir, has_row, is_stray));
  const Expr *is_long =
      call(ir, TYPE_BOOL, JOIN(ir->arena, "tk::is_long_row", limits), terms, NULL);
  is_long = in_variable(e, "is_listed", simple(ir, OP_OR, is_long, is_stray));
  Scope *around = e->scope;
  open_if(e, simple(ir, OP_EQUAL, dealer->feature_tile, zero));
  evaluate(e,
           call(ir, TYPE_BOOL, JOIN(ir->arena, "tk::list_long_rows", limits), is_long, is_stray,
                row_of_lane(dealer, dealer->lane), low, terms, address_of(ir, lists->counts, zero),
                address_of(ir, lists->rows, zero), address_of(ir, lists->spans, zero),
                address_of(ir, lists->parts, zero), lists->capacity, NULL));
  leave_to(e, around);
  return is_long;
}

// Gives the tile the row of the lane's share, and its bounds.
static void take_share(const Dealer *dealer, const Expr *share, const LongRows *lists) {
  Tile *tile = dealer->tile;
  Emitter *e = tile->e;
  Ir *ir = e->ir;
  int teams = WARP / dealer->team;
  const Expr *lane = declare_within(e, "lane_of_row", ask(ir, share, ".row"), (Range){0, WARP - 1});
  tile->rows = place_at_row(tile, simple(ir, OP_MIN, row_of_lane(dealer, lane), dealer->last_row));
  tile->column_block = tile->column_thread = ir_integer(ir, 0);
  tile->rows.slots_inside = call(ir, TYPE_BOOL, ".is_live", share, NULL);
  if (teams > 1) {
    tile->share = share;
    tile->sharers = declare_within(e, "sharers", ask(ir, share, ".sharers"), (Range){1, teams});
    tile->column_thread =
        declare_within(e, "member", ask(ir, share, ".member"), (Range){0, teams - 1});
  }
  FOR_EACH (it, dealer->bounds) {
    Range range = {smaller(it->bound->range.low, 0), larger(it->own->range.high, 0)};
    if (lists && it == dealer->bounds.items + dealer->bounds.count - 1)
      range.high = smaller(range.high, lists->limits.longest);
    const char *method = range_fits(range, TYPE_I32) ? ".of_row<int>" : ".of_row<long long>";
    map_put(&tile->results, it->bound,
            declare_within(e, it->name, call(ir, TYPE_I64, method, share, it->own, NULL), range));
    PUSH(ir->arena, tile->done, it->bound);
  }
  if (tile->layout->axis_count > 1)
    place_sweep(&tile->rows,
                (Sweep){tile->stage.rows.items[1], 1, tile->layout->rows[1], dealer->feature_tile,
                        modulo(ir, dealer->lane, dealer->team), .whole = false});
  for (int i = 0; i < tile->layout->axis_count; i++)
    hoist(e, (ExprList){&tile->rows.clamped->images[i], 1, 1}, ~level_bit(ROUND_LEVEL));
}

void emit_dealt_rows(Tile *tile, const Stage *stage, OutputList outputs, Function *function) {
  Emitter *e = tile->e;
  Ir *ir = e->ir;
  const Layout *layout = tile->layout;
  Dealer dealer = {tile, layout->axis_count > 1 ? layout->rows[1].threads : layout->team,
                   block_threads(layout) / WARP, .lane = modulo(ir, tile->thread, WARP)};
  const Expr *rows = place_warp(&dealer, stage);
  int warp_rows = axis_tile(layout->rows[0]) / dealer.warps;
  dealer.last_row = shifted(ir, rows, -1);

  add_comment(e, "Find the length of this lane's row");
  const Expr *own_row = row_of_lane(&dealer, modulo(ir, dealer.lane, warp_rows));
  const Expr *has_row = in_variable(
      e, "has_row",
      both(ir, below(ir, dealer.lane, ir_integer(ir, warp_rows)), below(ir, own_row, rows)));
  Place own = place_at_row(tile, simple(ir, OP_MIN, own_row, dealer.last_row));
  const Expr *terms = NULL;
  ExprList columns = stage_columns(ir->arena, &tile->stage);
  FOR_EACH (column, columns) {
    load_bound(&dealer, &own, "low", index_low(*column));
    const Expr *extent = load_bound(&dealer, &own, "terms", index_extent(ir, *column));
    terms = terms ? simple(ir, OP_MAX, terms, extent) : extent;
  }
  const LongRows *lists = stage->long_rows;
  if (lists) {
    has_row = both(ir, has_row, simple(ir, OP_NOT, list_long_rows(&dealer, lists, &own, has_row)));
    const Tensor *all[] = {lists->counts, lists->rows, lists->spans, lists->parts};
    for (int i = 0; i < COUNT_OF(all); i++) PUSH(ir->arena, function->written, all[i]->buffer);
  }

  add_comment(e, "Deal the warp's lanes out to its rows");
  const char *type = arena_printf(ir->arena, "tk::Deal<%d, %d>", dealer.team,
                                  layout->column.serial * layout->column.vector);
  // A peeled row's first vector may start early.
  terms = shifted(ir, terms, layout->column.vector - 1);
  const Expr *deal = declare_object(e, "deal", call(ir, TYPE_BOOL, type, has_row, terms, NULL));
  open_while(e, call(ir, TYPE_BOOL, ".has_rounds", deal, NULL));
  take_share(&dealer, declare_object(e, "share", call(ir, TYPE_BOOL, ".next", deal, NULL)), lists);
  e->team = layout->team;
  e->team_lane = modulo(ir, dealer.lane, layout->team);
  emit_passes(tile, NULL, outputs);
}
