#include "compiler/codegen/reductions.h"

#include "compiler/codegen/draws.h"
#include "compiler/codegen/in_place.h"
#include "compiler/codegen/loads.h"
#include "compiler/codegen/passes.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/specialise/arithmetic.h"
#include "compiler/stage/online.h"
#include "runtime/base/text.h"

#include <math.h>

enum { COST_WORTH_KEEPING = 6 };

static double most_terms_of_a_thread(const Tile *tile, const Expr *column) {
  if (tile->layout->resident) return 0;
  const Expr *extent = index_extent(tile->ir, column), *dealt = map_get(&tile->results, extent);
  int64_t threads = tile->share ? tile->sharers->range.high : tile->layout->column.threads;
  return (double)(dealt ? dealt : extent)->range.high / (double)threads;
}

static void leave_out_rows(Place *place) {
  for (int axis = 0; axis < MAX_AXES; axis++)
    place->loops[SLOT_LEVELS + axis] = place->loops[LANE_LEVELS + axis] = NULL;
}

Reductions reductions_start(Tile *tile, ExprList reductions) {
  Ir *ir = tile->ir;
  Reductions pass = {.tile = tile};
  Text heading = {.arena = ir->arena};
  FOR_EACH (reduction, reductions)
    text_printf(&heading, "%s%s",
                heading.length ? ", " : "Reduce the row: ", op_info[(*reduction)->op].spelling);
  add_comment(tile->e, text_string(&heading));
  pass.is_common = tile->stage.rows.count > 0;
  FOR_EACH (reduction, reductions)
    pass.is_common &= is_common_to_rows(ir->arena, &tile->stage, *reduction);
  Place rows = place_copy(tile);
  if (pass.is_common) leave_out_rows(&rows);
  FOR_EACH (reduction, reductions) {
    const Expr *column = reduction_index(*reduction), *top = followed_maximum(ir, *reduction);
    const Expr *range = ir_index(ir, TILE_LEVELS, placed(&rows, index_low(column)),
                                 placed(&rows, index_end(column)), NULL);
    ExprList loops = place_loops(&rows, SLOT_MASK | LANE_MASK);
    Reducer reducer = {*reduction, accumulator_declare(tile->e, *reduction, range, loops), -1,
                       following_of(ir, *reduction)};
    accumulator_expect(tile->e, &reducer.accumulator, most_terms_of_a_thread(tile, column));
    for (int i = 0; i < pass.reducers.count; i++)
      if (reductions.items[i] == top) reducer.follows = i;
    PUSH(ir->arena, pass.reducers, reducer);
  }
  return pass;
}

static bool is_open(const Expr *expr, const void *context) {
  const Expr *known = map_get(&((const Place *)context)->clamped->done, expr);
  return !is_reduction(expr) && !(known && known->op == OP_LOCAL);
}

// The largest values under `terms` that `later` needs too, if they cost more than a register.
static ExprList worth_keeping(const Tile *tile, const Place *place, ExprList terms,
                              ExprList later) {
  Arena *arena = tile->ir->arena;
  ExprList ours = walk_all(arena, terms.items, terms.count, is_open, place), kept = {0};
  ExprList theirs = walk_all(arena, later.items, later.count, is_open, place);
  ExprMap needed = {.arena = arena};
  FOR_EACH (node, theirs) map_put(&needed, *node, *node);
  Levels column = level_bit(tile->stage.rows.count);
  FOR_EACH (node, ours) {
    bool costly = is_reduction(*node) ||
                  ((*node)->op != OP_DIVIDE && op_info[(*node)->op].cost >= COST_WORTH_KEEPING);
    const Expr *expr = made_from_draw(*node, ours, &needed);
    const Expr *known = map_get(&place->clamped->done, expr);
    if (costly && expr->uses & column && map_get(&needed, expr) &&
        !(known && known->op == OP_LOCAL) && !list_holds(&kept, expr))
      PUSH(arena, kept, expr);
  }
  return kept;
}

typedef struct {
  const Expr *element, *value;
} Kept;

// One slot's worth of a pass's terms.
typedef struct {
  const Reductions *pass;
  const Place *place;
  bool followers;
  ExprList terms;
  LIST(Kept) kept;
} SlotLanes;

static void accumulate_lanes(const SlotLanes *lanes, const Expr *when, const Expr *lane_counts) {
  Emitter *e = lanes->pass->tile->e;
  Scope *around = e->scope;
  open_if(e, when);
  open_unrolled(e, place_loops(lanes->place, LANE_MASK), lanes->terms);
  FOR_EACH (keep, lanes->kept) assign(e, keep->element, keep->value);
  open_if(e, lane_counts);
  const Expr **term = lanes->terms.items;
  FOR_EACH (reducer, lanes->pass->reducers) {
    if ((reducer->follows >= 0) != lanes->followers) continue;
    const Expr *column = reduction_index(reducer->reduction);
    accumulator_step(e, &reducer->accumulator, *term++, rewrite(lanes->place->raw, column));
  }
  leave_to(e, around);
}

// Only a vector at an end of the row pays for a test of each lane. Rows that overhang need none, as
// nothing is stored for them.
static void accumulate_slot(const SlotLanes *lanes) {
  Ir *ir = lanes->pass->tile->ir;
  const Place *place = lanes->place;
  const Expr *lane = place->loops[LANE_LEVELS + COLUMN], *inside = place->column_lane_inside;
  const Expr *whole = !lane ? inside
                            : both(ir, substitute(ir, inside, lane, index_low(lane)),
                                   substitute(ir, inside, lane, shifted(ir, index_end(lane), -1)));
  if (!is_integer(whole, 0)) accumulate_lanes(lanes, whole, ir_bool(ir, true));
  if (lane && !is_integer(whole, 1)) accumulate_lanes(lanes, simple(ir, OP_NOT, whole), inside);
}

static void accumulate(Reductions *pass, Place *place, bool followers, ExprList later) {
  Emitter *e = pass->tile->e;
  Ir *ir = e->ir;
  ExprList terms = {0};
  FOR_EACH (reducer, pass->reducers) {
    if ((reducer->follows >= 0) == followers)
      PUSH(ir->arena, terms, reduction_body(reducer->reduction));
  }
  if (!terms.count) return;
  SlotLanes lanes = {pass, place, .followers = followers};
  ExprList keeping = later.count ? worth_keeping(pass->tile, place, terms, later) : later;
  FOR_EACH (expr, keeping) {
    const Expr *value = placed(place, *expr);
    const char *name = (*expr)->name ? (*expr)->name : op_info[(*expr)->op].spelling;
    Local *local = local_like(ir, name, value);
    local->invented = !(*expr)->name;
    Kept keep = {declare_array(e, local, value->type, place_loops(place, SLOT_MASK | LANE_MASK)),
                 value};
    place_settle(place, *expr, keep.element);
    PUSH(ir->arena, lanes.kept, keep);
  }
  FOR_EACH (term, terms) PUSH(ir->arena, lanes.terms, placed(place, *term));

  Scope *around = e->scope;
  open_unrolled(e, place_loops(place, SLOT_MASK), lanes.terms);
  // What is kept must be set even in a slot that overhangs, where a later loop may yet read it.
  if (lanes.kept.count && !is_integer(place->column_slot_inside, 1))
    FOR_EACH (keep, lanes.kept)
      assign_each(e, place_loops(place, LANE_MASK), keep->element,
                  ir_constant(ir, keep->value->type, (Value){0}));
  open_if(e, place->column_slot_inside);
  accumulate_slot(&lanes);
  leave_to(e, around);
}

// Copies each maximum that a sum follows, before it moves. The list is by follower.
static const Expr **note_maxima(Reductions *pass) {
  Emitter *e = pass->tile->e;
  const Expr **old = NEW_ARRAY(e->ir->arena, const Expr *, pass->reducers.count);
  for (int i = 0; i < pass->reducers.count; i++) {
    int follows = pass->reducers.items[i].follows;
    if (follows < 0) continue;
    const Accumulator *top = &pass->reducers.items[follows].accumulator;
    old[i] =
        declare_array(e, local_like(e->ir, "old_max", top->state), top->state->type, top->loops);
    assign_each(e, top->loops, old[i], top->state);
  }
  return old;
}

// Moves each follower from the maximum that it was summed against to the present one.
static void rescale_followers(Reductions *pass, const Expr **old) {
  Emitter *e = pass->tile->e;
  Place rows = place_copy(pass->tile);
  for (int i = 0; i < pass->reducers.count; i++) {
    if (!old[i]) continue;
    const Reducer *reducer = &pass->reducers.items[i];
    const Expr *sums[] = {reducer->accumulator.state, reducer->accumulator.banked};
    const Expr *top = pass->reducers.items[reducer->follows].accumulator.state;
    const Expr *rate =
        placed(&rows, rate_times(e->ir, reducer->following->rate, top->type, M_LOG2E));
    for (int part = 0; part < COUNT_OF(sums) && sums[part]; part++)
      assign_each(
          e, reducer->accumulator.loops, sums[part],
          call(e->ir, sums[part]->type, "tk::rescale", sums[part], old[i], top, rate, NULL));
  }
}

// A follower's terms are taken against the running maximum. The sum is at least 1, so a term may
// lose its last bits where it is small, or be flushed to 0.
static void follow_running_maximum(Reductions *pass, Place *place, const Reducer *follower) {
  Ir *ir = pass->tile->ir;
  const Following *following = follower->following;
  const Expr *top = pass->reducers.items[follower->follows].accumulator.state;
  bool is_fast = top->type == TYPE_F32 && !following->power->as.decisive;
  Rate rate = following->rate;
  rate.varying = placed(place, rate.varying);
  if (is_fast) rate.constant *= M_LOG2E;
  const Expr *exponent = exponent_against(ir, rate, placed(place, following->score), top);
  place_settle(place, following->power,
               is_fast ? approximately(ir, OP_EXP2, &exponent) : simple(ir, OP_EXP, exponent));
}

void reductions_step(Reductions *pass, Place *place, ExprList later) {
  ExprList terms = {0};
  FOR_EACH (reducer, pass->reducers)
    PUSH(pass->tile->ir->arena, terms, reduction_body(reducer->reduction));
  Place once;
  if (pass->is_common) { // the rows' own loads are under way while the block waits for this pass
    Arena *arena = pass->tile->ir->arena;
    ExprList nodes = walk_all(arena, later.items, later.count, outside_reductions, NULL);
    FOR_EACH (node, nodes)
      if ((*node)->op == OP_READ && !(*node)->nesting &&
          (*node)->needs & level_bit(pass->tile->stage.rows.count))
        PUSH(arena, terms, *node);
    once = *place;
    leave_out_rows(&once);
  }
  load_reads(pass->tile, place, terms);
  if (pass->is_common) place = &once;
  const Expr **old = note_maxima(pass);
  accumulate(pass, place, false, later);
  rescale_followers(pass, old);
  FOR_EACH (reducer, pass->reducers)
    if (reducer->follows >= 0) follow_running_maximum(pass, place, reducer);
  accumulate(pass, place, true, later);
}

void reductions_bank(Reductions *pass, const Expr *step) {
  Emitter *e = pass->tile->e;
  Axis column = pass->tile->layout->column;
  int64_t period = divide_up(TERMS_BETWEEN_BANKINGS, (int64_t)column.serial * column.vector);
  bool banks = false;
  FOR_EACH (reducer, pass->reducers) banks |= reducer->accumulator.banked != NULL;
  if (!banks) return;
  Scope *around = e->scope;
  open_if(e, simple(e->ir, OP_EQUAL, modulo(e->ir, step, period), ir_integer(e->ir, period - 1)));
  FOR_EACH (reducer, pass->reducers) accumulator_bank(e, &reducer->accumulator);
  leave_to(e, around);
}

// Merges a reducer's state among some of a row's threads.
typedef void StateMerge(Reductions *pass, const Reducer *reducer);

// A follower is merged once it has been moved to its leader's merged maximum.
static void merge_in_order(Reductions *pass, StateMerge *merge) {
  const Expr **old = note_maxima(pass);
  FOR_EACH (reducer, pass->reducers)
    if (reducer->follows < 0) merge(pass, reducer);
  rescale_followers(pass, old);
  FOR_EACH (reducer, pass->reducers)
    if (reducer->follows >= 0) merge(pass, reducer);
}

static void merge_threads(Reductions *pass, const Reducer *reducer) {
  Tile *tile = pass->tile;
  const Accumulator *accumulator = &reducer->accumulator;
  if (tile->share)
    assign_each(tile->e, accumulator->loops, accumulator->state,
                call(tile->ir, accumulator->state->type, ".reduce", tile->share, accumulator->state,
                     combiner_functor(tile->ir, accumulator->op), NULL));
  else if (tile->layout->column.threads > 1)
    accumulator_merge(tile->e, accumulator, row_helper(tile, "tk::reduce"));
}

static const char *cluster_step(const Reductions *pass, const Reducer *reducer, const char *step) {
  const Tile *tile = pass->tile;
  Arena *arena = tile->ir->arena;
  return arena_printf(arena, "tk::ClusterReduction<%d, %d, %d, %d>::%s",
                      tile->layout->column.threads, tile->layout->cluster,
                      tile->cluster_merges + (int)(reducer - pass->reducers.items),
                      row_reductions(arena, &tile->stage).count, step);
}

static void send_to_cluster(Reductions *pass, const Reducer *reducer) {
  accumulator_merge(pass->tile->e, &reducer->accumulator, cluster_step(pass, reducer, "send"));
}

static void merge_blocks(Reductions *pass, const Reducer *reducer) {
  Tile *tile = pass->tile;
  accumulator_merge(tile->e, &reducer->accumulator,
                    arena_printf(tile->ir->arena, "tk::reduce_lanes<%d>", tile->layout->cluster));
}

// All of a pass's reductions wait for the other blocks together.
static void merge_cluster(Reductions *pass) {
  Tile *tile = pass->tile;
  if (!tile->cluster_merges) await_row_constants(tile);
  merge_in_order(pass, send_to_cluster);
  FOR_EACH (reducer, pass->reducers) {
    const Expr *state = reducer->accumulator.state;
    assign_each(tile->e, reducer->accumulator.loops, state,
                call(tile->ir, state->type, cluster_step(pass, reducer, "receive"), state, NULL));
  }
  merge_in_order(pass, merge_blocks);
  tile->cluster_merges += pass->reducers.count;
}

// Call this once the reduction that `follower` follows is done.
static const Expr *follower_result(Tile *tile, const Reducer *follower) {
  Place rows = place_copy(tile);
  place_settle(&rows, follower->reduction, follower->accumulator.state);
  return placed(&rows, finished_sum(tile->ir, follower->following));
}

void reductions_finish(Reductions *pass) {
  Tile *tile = pass->tile;
  FOR_EACH (reducer, pass->reducers) accumulator_withdraw(tile->e, &reducer->accumulator);
  if (tile->layout->cluster)
    merge_cluster(pass);
  else
    merge_in_order(pass, merge_threads);
  FOR_EACH (reducer, pass->reducers) {
    map_put(&tile->results, reducer->reduction,
            reducer->follows < 0 ? accumulator_result(tile->ir, &reducer->accumulator)
                                 : follower_result(tile, reducer));
    PUSH(tile->ir->arena, tile->done, reducer->reduction);
  }
}
