// Chooses the tiles of tk::RegisterProduct, and fills in its hooks.
#include "compiler/schedule/product/registers.h"

#include "compiler/codegen/accumulator.h"
#include "compiler/ir/combiner.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/product/loader.h"
#include "compiler/schedule/product/operand.h"
#include "compiler/schedule/product/span.h"
#include "compiler/schedule/product/sparse.h"
#include "compiler/schedule/product/work.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

#include <math.h>

enum { LANES = 4, WIDEST_COPY = 16, REGISTERS = 64 * 1024, MOST_REGISTERS = 255 };
enum { LONGEST_LOOP = 4096, SPARE_REGISTERS = 16, MOST_BLOCKS = 4, MOST_LONE_WARPS = 16 };
enum { COST_OF_A_READ = 4 };              // in instructions, with its address and its guard
enum { LONE_TILE_INSTRUCTIONS = 200000 }; // that could have run in the time

static const RegisterShape shapes[] = {
    {{128, 256}, {8, 16}, 8, 2}, {{128, 128}, {8, 16}, 8, 1}, {{128, 128}, {8, 8}, 8, 1},
    {{64, 128}, {8, 8}, 8, 1},   {{64, 64}, {4, 8}, 16, 1},   {{64, 64}, {4, 4}, 16, 1},
    {{64, 64}, {4, 4}, 8, 1},    {{16, 128}, {4, 4}, 16, 1},  {{128, 32}, {4, 4}, 16, 1},
    {{32, 128}, {4, 8}, 8, 1},   {{32, 32}, {4, 4}, 16, 1},   {{16, 32}, {4, 4}, 16, 1},
    {{32, 32}, {4, 4}, 4, 1},
};

static int threads_of(const RegisterShape *shape) {
  return shape->lengths[LEFT] / shape->own[LEFT] * shape->lengths[RIGHT] / shape->own[RIGHT];
}

static int words_of(Type type) { return type_info[type].bytes > 4 ? 2 : 1; }

// The 32-bit words of a side's operands, for one row and one term.
static int operand_words(const Product *p, int side) {
  ExprList operands = p->sides[side].operands;
  return operands.count * words_of(operands.items[0]->type);
}

static int term_cost(const Product *p) {
  Arena *arena = p->ir->arena;
  int cost = arithmetic_cost(arena, p->terms);
  for (int side = 0; side < SIDES; side++) cost -= arithmetic_cost(arena, p->sides[side].operands);
  bool fuses = p->reductions.items[0]->op == OP_SUM && p->terms.items[0]->op == OP_MULTIPLY;
  return (int)fmax(cost, 1) +
         (fuses ? 0 : p->terms.count * op_info[p->reductions.items[0]->op].cost);
}

static int registers_needed(const Product *p, const RegisterShape *shape) {
  Op op = p->reductions.items[0]->op;
  int state = words_of(p->terms.items[0]->type) * combiner_of(op)->registers;
  int registers = SPARE_REGISTERS + shape->own[LEFT] * shape->own[RIGHT] * p->terms.count * state;
  for (int side = 0; side < SIDES; side++) {
    int fetched = (int)fmax(shape->lengths[side] * shape->depth / (double)threads_of(shape), LANES);
    registers += operand_words(p, side) * (2 * shape->own[side] + fetched);
  }
  return registers;
}

static int shared_bytes(const Product *p, const RegisterShape *shape) {
  int words = 0;
  for (int side = 0; side < SIDES; side++)
    words += (shape->lengths[side] + LANES) * operand_words(p, side);
  return 2 * shape->depth * words * 4;
}

static int resident_blocks(const Product *p, const RegisterShape *shape) {
  int registers = threads_of(shape) * (registers_needed(p, shape) + SPARE_REGISTERS);
  int most = threads_of(shape) == WARP ? MOST_LONE_WARPS : MOST_BLOCKS;
  return (int)smaller(larger(REGISTERS / registers, 1), most);
}

// The instructions that each tile spends on one computed term of one row, beyond moving it.
static double cost_of_computing(const Product *p, int side) {
  ExprList operands = p->sides[side].operands;
  if (as_read(p->ir, operands.items[0])) return 0;
  ExprList nodes = walk_all(p->ir->arena, operands.items, operands.count, NULL, NULL);
  double cost = arithmetic_cost(p->ir->arena, operands);
  FOR_EACH (node, nodes) cost += (*node)->op == OP_READ ? COST_OF_A_READ : 0;
  return cost;
}

// The instructions of the busiest multiprocessor for each term.
static double estimate(const Product *p, const RegisterShape *shape) {
  int points = shape->own[LEFT] * shape->own[RIGHT], cost = term_cost(p);
  double tiles = typical_points(p->ir, p->batch), moves = 0;
  for (int side = 0; side < SIDES; side++) {
    tiles *= ceil(typical_points(p->ir, p->sides[side].indices) / shape->lengths[side]);
    moves +=
        operand_words(p, side) * (shape->own[side] * threads_of(shape) + 8 * shape->lengths[side]) +
        2 * cost_of_computing(p, side) * shape->lengths[side];
  }
  // Only the simplest terms leave room for the most results, and bools crowd the predicates.
  int most_points = p->terms.items[0]->type == TYPE_BOOL ? 16 : cost > 1 ? 64 : 128;
  bool is_last = shape == &shapes[COUNT_OF(shapes) - 1];
  if (points > most_points || shared_bytes(p, shape) > p->c->facts->target.shared_bytes ||
      registers_needed(p, shape) > MOST_REGISTERS - 24 ||
      (!is_last && points * shape->depth * cost > LONGEST_LOOP))
    return INFINITY;
  tiles *= needed_share(p, shape->lengths);
  double each = ceil(tiles / p->c->facts->target.multiprocessors), threads = threads_of(shape);
  // With no other block to run, a multiprocessor idles while each tile starts and ends.
  double waiting = resident_blocks(p, shape) == 1 && each > 1
                       ? LONE_TILE_INSTRUCTIONS / typical_points(p->ir, p->depth)
                       : 0;
  return each * idle_factor(each * threads) *
         (threads * (points * cost + 16.0 / shape->depth) + moves / 2 + waiting);
}

bool fits_registers(const Product *p) {
  return isfinite(estimate(p, &shapes[COUNT_OF(shapes) - 1]));
}

static Cost cost_in_registers(const Product *p, const RegisterShape *shape) {
  Tiles tiles = flat_tiles(p, shape->lengths, shape->depth);
  Work work = product_work(p, tiles);
  double terms = padded_terms(p, tiles) * needed_share(p, shape->lengths), moves = 0;
  for (int side = 0; side < SIDES; side++)
    moves += operand_words(p, side) * (0.25 / shape->own[!side] + 3.0 / shape->lengths[!side]);
  Type type = p->terms.items[0]->type;
  work.threads = threads_of(shape);
  work.resident_blocks = 2 * resident_blocks(p, shape); // each has many independent sums
  work.operations += 2 * terms * p->terms.count;
  work.instructions += terms * (term_cost(p) * (type == TYPE_I32 ? 2 : 1) + moves);
  if (type == TYPE_F64) work.f64_instructions += terms * term_cost(p);
  work.round_trips = 2 + tiles.depth / shape->depth / 4;
  return cost_of(&p->c->facts->target, &work);
}

const RegisterShape *propose_registers(const Product *p, int variant, Proposal *proposal) {
  double costs[COUNT_OF(shapes)];
  for (int i = 0; i < COUNT_OF(shapes); i++) costs[i] = estimate(p, &shapes[i]);
  const RegisterShape *shape = &shapes[nth_cheapest(costs, COUNT_OF(shapes), variant)];
  proposal->words =
      arena_printf(p->ir->arena, "product in registers%s, tiles of %d x %d, %d x %d to a thread",
                   describe_terms(p), shape->lengths[LEFT], shape->lengths[RIGHT], shape->own[LEFT],
                   shape->own[RIGHT]);
  if (has_range(p) || needed_share(p, shape->lengths) < 1)
    proposal->words = JOIN(p->ir->arena, proposal->words, describe_skipping(p));
  proposal->details = arena_printf(p->ir->arena, "; steps of %d terms", shape->depth);
  proposal->cost = cost_in_registers(p, shape);
  return shape;
}

static const Expr *emit_loader(Tiled *t, int side) {
  ExprList operands = t->p->sides[side].operands;
  Type type = operands.items[0]->type;
  bool along = lies_along_side(t->p, side);
  bool can_copy = target_has(&t->p->c->facts->target, HAS_ASYNC_COPY) && type_info[type].bytes >= 4;
  int piece = along ? WIDEST_COPY / type_info[type].bytes : 1;
  Loader loader = can_copy ? emit_piece_loader(t, side, piece, along, type) : (Loader){0};
  if (can_copy && !loader.hook && piece > 1) loader = emit_piece_loader(t, side, 1, along, type);
  if (!loader.hook) loader = emit_value_loader(t, side, LANES, along);
  SkeletonShape own = side_shape(t, side, tile_length(t->sides[side]), along);
  shape_type(&own, "Element", type);
  shape_enum(&own, "loading", "tk::Loading", loader.loading);
  shape_int(&own, "piece", loader.lanes);
  shape_part(&t->shape, side_name(side), own);
  return loader.hook;
}

static const Expr *emit_accumulate(Tiled *t) {
  const Product *p = t->p;
  Ir *ir = p->ir;
  const Expr *batch = counter(ir, "batch", tiling_count(ir, t->batch)), *zero = ir_integer(ir, 0);
  const Expr *k = parameter(ir, "term", ir_index(ir, 0, zero, t->depth.items[0].extent, "term"));
  const Expr *arrays[SIDES];
  for (int side = 0; side < SIDES; side++) {
    Type type = p->sides[side].operands.items[0]->type;
    arrays[side] = array_parameter(ir, side ? "right" : "left", type, type_info[type].cuda, 0);
  }
  const Expr *sums = array_parameter(ir, "sums", p->terms.items[0]->type, t->state, 0);
  Scope *around = t->e.scope;
  const Expr *hook = open_lambda(&t->e, "accumulate", batch, k, arrays[0], arrays[1], sums, NULL);
  Spot *spot = spot_start(&t->e, 1);
  spot_locate(spot, t->batch, batch, zero);
  spot_locate(spot, flat_tiling(ir, p->depth, 1), k, zero);
  for (int side = 0; side < SIDES; side++)
    for (int i = 0; i < p->sides[side].operands.count; i++)
      rewrite_as(spot->at, p->sides[side].operands.items[i], array_item(ir, arrays[side], i, NULL));
  for (int i = 0; i < p->terms.count; i++) {
    Accumulator sum = {p->reductions.items[i]->op, array_item(ir, sums, i, NULL), {0}, NULL};
    accumulator_step(&t->e, &sum, spot_value(spot, p->terms.items[i]),
                     spot_value(spot, p->depth.items[0]));
  }
  leave_to(&t->e, around);
  return hook;
}

Function lower_registers(const Product *p, const RegisterShape *shape) {
  Tiled *t = tiled_start(p, shape->lengths[LEFT], shape->lengths[RIGHT], shape->depth);
  const Expr *hooks[6] = {t->depth.items[0].extent};
  bool is_sparse = !has_range(p) && needed_share(p, shape->lengths) < 1;
  if (is_sparse) hooks[0] = emit_needed_terms(t, hooks[0]);
  if (has_range(p)) hooks[0] = emit_tile_ranges(t);
  shape_bool(&t->shape, "ranged", has_range(p));
  shape_bool(&t->shape, "sparse", is_sparse);
  for (int side = 0; side < SIDES; side++) hooks[1 + side] = emit_loader(t, side);
  const Expr *first = p->reductions.items[0];
  hooks[3] = accumulator_declare(&t->e, first, reduction_index(first), (ExprList){0}).state;
  ((Local *)hooks[3]->as.local)->name = "start";
  t->state = hooks[3]->as.local->type;
  hooks[4] = emit_accumulate(t);
  hooks[5] = emit_epilogue(t, LANES, NULL);
  shape_int(&t->shape, "products", p->terms.count);
  shape_int(&t->shape, "thread_rows", shape->own[LEFT]);
  shape_int(&t->shape, "thread_columns", shape->own[RIGHT]);
  shape_int(&t->shape, "step_terms", shape->depth);
  shape_int(&t->shape, "unrolled_steps", shape->unrolled);
  shape_bool(&t->shape, "rolled_epilogue",
             needs_rolled_epilogue(p, shape->own[LEFT] * shape->own[RIGHT]));
  t->function.blocks = tile_total(t);
  t->function.threads = threads_of(shape);
  t->function.shared_bytes = shared_bytes(p, shape);
  t->function.resident_blocks = resident_blocks(p, shape);
  return call_skeleton(t, "tk::RegisterProduct", hooks, COUNT_OF(hooks));
}
