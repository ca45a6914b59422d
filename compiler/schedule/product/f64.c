// Chooses the tiles of tk::F64Product, and fills in its hooks.
#include "compiler/schedule/product/f64.h"

#include "compiler/ir/range.h"
#include "compiler/schedule/product/loader.h"
#include "compiler/schedule/product/operand.h"
#include "compiler/schedule/product/work.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

#include <math.h>

enum { STEP_TERMS = 16, PADDING = 4, PAIR = 2, MOST_SLOTS = 4 };
enum { REGISTERS = 64 * 1024, MOST_REGISTERS = 255, SPARE_REGISTERS = 48 };

// The tensor cores start this many f64 multiplications for each that the lanes do.
static const double SPEED_OVER_LANES = 2, SUSTAINED_SHARE = 0.95;

// Tiles are slow, so a last wave that is part empty costs much. Widths of 96 give more ways to
// fill it.
static const MmaShape shapes[] = {
    {{128, 128}, {4, 2}}, {{128, 96}, {4, 2}}, {{96, 128}, {2, 4}}, {{128, 64}, {4, 2}},
    {{64, 128}, {2, 4}},  {{64, 96}, {2, 2}},  {{64, 64}, {2, 2}},  {{64, 32}, {2, 2}},
    {{32, 64}, {2, 2}},   {{32, 32}, {2, 2}},  {{16, 64}, {1, 4}},  {{64, 16}, {4, 1}},
    {{16, 16}, {1, 1}},
};

bool suits_f64_mma(const Product *p) {
  const Expr *term = p->terms.items[0];
  if (!target_has(&p->c->facts->target, HAS_FAST_F64_MMA) || term->type != TYPE_F64 ||
      p->terms.count > 1 || p->reductions.items[0]->op != OP_SUM || term->op != OP_MULTIPLY)
    return false;
  for (int side = 0; side < SIDES; side++) {
    ExprList operands = p->sides[side].operands;
    if (!p->sides[side].indices.count || operands.count != 1 ||
        (operands.items[0] != term->args[0] && operands.items[0] != term->args[1]))
      return false;
  }
  return true;
}

static int slot_bytes(const Product *p, const MmaShape *shape) {
  int elements = 0;
  for (int side = 0; side < SIDES; side++)
    elements += shape->lengths[side] * STEP_TERMS +
                PADDING * (lies_along_side(p, side) ? STEP_TERMS : shape->lengths[side]);
  return elements * (int)sizeof(double);
}

static bool is_copied(const Product *p, int side) {
  const Expr *read = as_read(p->ir, p->sides[side].operands.items[0]);
  return read && read->as.tensor->type == TYPE_F64;
}

// Two for each double: a thread's sums, two sets of fragments, and what it computes of a slot.
static int registers_needed(const Product *p, const MmaShape *shape) {
  int doubles = shape->lengths[LEFT] * shape->lengths[RIGHT] / mma_threads(shape);
  for (int side = 0; side < SIDES; side++) {
    doubles += 2 * shape->lengths[side] / shape->warps[side] / 8;
    if (!is_copied(p, side)) doubles += 2 * shape->lengths[side] * STEP_TERMS / mma_threads(shape);
  }
  return SPARE_REGISTERS + 2 * doubles;
}

static int resident_blocks(const Product *p, const MmaShape *shape) {
  int by_registers = REGISTERS / mma_threads(shape) / registers_needed(p, shape);
  int by_slots = p->c->facts->target.shared_bytes / ((MOST_SLOTS - 1) * slot_bytes(p, shape));
  return (int)larger(smaller(by_registers, by_slots), 1);
}

static int slot_count(const Product *p, const MmaShape *shape) {
  int room = p->c->facts->target.shared_bytes / resident_blocks(p, shape);
  return (int)smaller(MOST_SLOTS, room / slot_bytes(p, shape));
}

static Cost cost_of_shape(const Product *p, const MmaShape *shape) {
  const Target *target = &p->c->facts->target;
  Tiles tiles = flat_tiles(p, shape->lengths, STEP_TERMS);
  Work work = product_work(p, tiles);
  double steps = tiles.depth / STEP_TERMS;
  work.threads = mma_threads(shape);
  work.resident_blocks = resident_blocks(p, shape);
  work.mma_operations = 2 * padded_terms(p, tiles);
  work.mma_efficiency =
      SUSTAINED_SHARE * SPEED_OVER_LANES * 2 * target->f64_lanes / target->mma_rate;
  work.round_trips = 2 + steps / slot_count(p, shape);
  for (int side = 0; side < SIDES; side++) {
    double loaded = work.blocks * shape->lengths[side] * tiles.depth;
    work.wavefronts += loaded * (1 + shape->warps[!side]) * sizeof(double) / LINE_BYTES;
    work.instructions += loaded * (shape->warps[!side] + (is_copied(p, side) ? 4 : 8));
    if (!is_copied(p, side)) work.round_trips = 2 + steps;
  }
  return cost_of(target, &work);
}

const MmaShape *propose_f64_mma(const Product *p, int variant, Proposal *proposal) {
  double costs[COUNT_OF(shapes)];
  for (int i = 0; i < COUNT_OF(shapes); i++) {
    bool fits = registers_needed(p, &shapes[i]) <= MOST_REGISTERS && slot_count(p, &shapes[i]) >= 2;
    costs[i] = fits ? cost_of_shape(p, &shapes[i]).microseconds : INFINITY;
  }
  const MmaShape *shape = &shapes[nth_cheapest(costs, COUNT_OF(shapes), variant)];
  proposal->words = arena_printf(p->ir->arena, "product by mma.sync in f64, tiles of %d x %d",
                                 shape->lengths[LEFT], shape->lengths[RIGHT]);
  proposal->cost = cost_of_shape(p, shape);
  return shape;
}

static const Expr *emit_loader(Tiled *t, int side) {
  bool along = lies_along_side(t->p, side);
  Loader loader = emit_piece_loader(t, side, PAIR, along, TYPE_F64);
  if (!loader.hook) loader = emit_piece_loader(t, side, 1, along, TYPE_F64);
  if (!loader.hook) loader = emit_value_loader(t, side, PAIR, along);
  SkeletonShape own = side_shape(t, side, tile_length(t->sides[side]), along);
  shape_enum(&own, "loading", "tk::Loading", loader.loading);
  shape_int(&own, "piece", loader.lanes);
  shape_part(&t->shape, side_name(side), own);
  return loader.hook;
}

// Null if the epilogue reads no f64 for each result.
static const Expr *emit_read_ahead(Tiled *t) {
  Ir *ir = t->p->ir;
  ExprList reads = epilogue_reads(t->p);
  FOR_EACH (read, reads)
    if ((*read)->type == TYPE_F64 && !t->patched_read) t->patched_read = *read;
  if (!t->patched_read) return NULL;
  Point at = point_parameters(t, "pair", PAIR);
  const Expr *out = array_parameter(ir, "out", TYPE_F64, t->state, PAIR);
  Scope *around = t->e.scope;
  const Expr *hook = open_lambda(&t->e, "read_ahead", at.batch, at.row_tile, at.column_tile, at.row,
                                 at.column, out, NULL);
  Spot *spot = spot_at(t, at, PAIR);
  const Expr *target = array_item(ir, out, 1, spot->lane),
             *value = spot_value(spot, t->patched_read);
  assign_lanes(spot, (ExprList){&target, 1, 1}, (ExprList){&value, 1, 1});
  leave_to(&t->e, around);
  return hook;
}

Function lower_f64_mma(const Product *p, const MmaShape *shape) {
  int rows = shape->lengths[LEFT], columns = shape->lengths[RIGHT];
  Tiled *t = tiled_start(p, rows, columns, STEP_TERMS);
  t->state = type_info[TYPE_F64].cuda;
  const Expr *hooks[5] = {t->depth.items[0].extent};
  for (int side = 0; side < SIDES; side++) hooks[1 + side] = emit_loader(t, side);
  hooks[4] = emit_read_ahead(t);
  hooks[3] = emit_epilogue(t, PAIR, NULL);
  shape_bool(&t->shape, "reads_ahead", hooks[4]);
  share_among_warps(p, t, shape, slot_count(p, shape));
  t->function.resident_blocks = resident_blocks(p, shape);
  t->function.shared_bytes = slot_count(p, shape) * slot_bytes(p, shape);
  return call_skeleton(t, "tk::F64Product", hooks, hooks[4] ? 5 : 4);
}
