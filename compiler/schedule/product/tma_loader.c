#include "compiler/schedule/product/tma_loader.h"

#include "compiler/ir/simplify.h"
#include "compiler/schedule/product/operand.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

typedef struct {
  Tiled *t;
  int side, length;
  bool along_side, fetches_ahead;
  const char *function;
  const Expr *batch, *tile, *address, *full; // the hook's parameters

  const Product *p; // the product or its addend
  TileAxes depth;
  const Expr *step; // within that depth; with a range, its first term
} TmaLoader;

const Expr *addend_steps(const Product *p) {
  return p->addend ? tiling_count(p->ir, depth_tiling(p->addend)) : ir_integer(p->ir, 0);
}

// The side's elements if just one tile reads each of them, and otherwise 0.
static double streamed_elements(const Tiled *t, int side) {
  const Product *p = t->p;
  const Expr *read = as_read(p->ir, p->sides[side].operands.items[0]);
  double points = typical_points(p->ir, p->batch) * typical_points(p->ir, p->depth) *
                  typical_points(p->ir, p->sides[side].indices);
  bool once = !has_range(p) && is_integer(tiling_count(p->ir, t->sides[!side]), 1) &&
              (!read || points <= typical_points(p->ir, spanning_indices(p->ir, read->as.tensor)));
  return once ? points : 0;
}

static Spot *spot_of_row(const TmaLoader *l, int row) {
  Ir *ir = l->p->ir;
  Spot *spot = spot_start(&l->t->e, 1);
  spot_locate(spot, l->t->batch, l->batch, ir_integer(ir, 0));
  spot_locate(spot, l->t->sides[l->side], l->tile, ir_integer(ir, row));
  TileAxes depth = has_range(l->p) ? flat_tiling(ir, l->p->depth, 1) : l->depth;
  spot_locate(spot, depth, l->step, ir_integer(ir, 0));
  return spot;
}

// The operand goes `bytes` into the side's share of the slot.
static void load_operand(const TmaLoader *l, const Expr *operand, int bytes) {
  Ir *ir = l->p->ir;
  Emitter *e = &l->t->e;
  if (!as_read(ir, operand)) { // tensors end to end
    Scope *around = e->scope;
    const Expr *in_first = spot_value(spot_of_row(l, 0), operand->args[0]);
    for (int i = 1; i <= 2; i++) {
      open_if(e, i == 1 ? in_first : simple(ir, OP_NOT, in_first));
      load_operand(l, operand->args[i], bytes);
      leave_to(e, around);
    }
    return;
  }
  TmaBox box;
  operand_box(l->p, operand, l->t->sides[l->side], l->depth, l->along_side, &box);
  box.view.fetches_ahead = l->fetches_ahead;
  const Expr *map = add_view(ir, &l->t->function.views, box.view);
  for (int row = 0, rows = l->along_side ? BOX_WIDTH : l->length; row < l->length; row += rows) {
    const Expr *offset = ir_constant(ir, TYPE_U32, (Value){.integer = bytes});
    const Expr *address = bytes ? ir_op(ir, OP_ADD, l->address, offset) : l->address;
    evaluate(e, call(ir, TYPE_BOOL, l->function, address, map,
                     box_corner(spot_of_row(l, row), &box), l->full, NULL));
    bytes += bytes_in_slot(rows, l->along_side);
  }
}

static void load_operands(TmaLoader l, const Product *p, const Expr *step, const Expr *when) {
  l.p = p, l.depth = depth_tiling(p), l.step = step;
  Scope *around = l.t->e.scope;
  open_if(&l.t->e, when);
  ExprList operands = p->sides[l.side].operands;
  for (int i = 0; i < operands.count; i++)
    load_operand(&l, operands.items[i], i * bytes_in_slot(l.length, l.along_side));
  leave_to(&l.t->e, around);
}

const Expr *emit_tma_loader(Tiled *t, const WgmmaShape *shape, int side, bool along_side) {
  const Product *p = t->p;
  Ir *ir = p->ir;
  // The evict-first hint spares what L2 already holds, which gains a fixed time, and loses a little
  // on each byte. So a long stream goes without it, and has TMA prefetch into L2 instead.
  double streamed = streamed_elements(t, side);
  bool evicts_first = streamed >= SHORT_STREAM && streamed <= LONG_STREAM;
  int sharers = shape->sharing[!side];
  const char *function = sharers > 1    ? arena_printf(ir->arena, "tk::load_box<%d>", sharers)
                         : evicts_first ? "tk::load_box<1, true>"
                                        : "tk::load_box";
  TmaLoader l = {t,
                 side,
                 shape->lengths[side],
                 along_side,
                 streamed > LONG_STREAM,
                 function,
                 .batch = counter(ir, "batch", tiling_count(ir, t->batch)),
                 .tile = tile_parameter(t, "tile", side),
                 .address = typed_parameter(ir, "address", "unsigned"),
                 .full = typed_parameter(ir, "full", "tk::Mbarrier")};
  const Expr *first = addend_steps(p);
  const Expr *step = has_range(p)
                         ? counter(ir, "term", t->depth.items[0].extent)
                         : counter(ir, "step", plus(ir, tiling_count(ir, t->depth), first));
  const char *name = operand_name(ir, p->sides[side].operands.items[0]);
  Scope *around = t->e.scope;
  const Expr *hook = open_lambda(&t->e, JOIN(ir->arena, "load_", name), l.batch, l.tile, step,
                                 l.address, l.full, NULL);
  if (p->addend) load_operands(l, p->addend, step, below(ir, step, first));
  load_operands(l, p, minus(ir, step, first), simple(ir, OP_LESS_EQUAL, first, step));
  leave_to(&t->e, around);
  return hook;
}
