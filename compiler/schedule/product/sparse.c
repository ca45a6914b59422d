#include "compiler/schedule/product/sparse.h"

#include "compiler/ir/simplify.h"
#include "compiler/schedule/product/span.h"

static Spot *spot_of_tile(Tiled *t, Point at) {
  at.row = at.column = ir_integer(t->p->ir, 0);
  return spot_at(t, at, 1);
}

const Expr *emit_needed_terms(Tiled *t, const Expr *count) {
  Ir *ir = t->p->ir;
  const Expr *is_needed = tile_span(t->p, t->sides).is_needed;
  Point at = point_parameters(t, "column", 1);
  Scope *around = t->e.scope;
  const Expr *hook = open_lambda(&t->e, "terms", at.batch, at.row_tile, at.column_tile, NULL);
  is_needed = spot_value(spot_of_tile(t, at), is_needed);
  emit_return(&t->e, simple(ir, OP_SELECT, is_needed, count, ir_integer(ir, 0)));
  leave_to(&t->e, around);
  return hook;
}

static const Expr *emit_span(Tiled *t, bool starts_at_a_step) {
  const Product *p = t->p;
  Ir *ir = p->ir;
  TileSpan span = tile_span(p, t->sides);
  const Expr *zero = ir_integer(ir, 0), *first = zero, *steps = tiling_count(ir, t->depth);
  if (has_range(p)) {
    int step = tile_length(t->depth), unit = starts_at_a_step ? step : 1;
    first = scaled(ir, divided(ir, span.terms.first, unit), unit);
    steps = divided_up(ir, minus(ir, span.terms.end, first), step);
  }
  const Expr *fields[] = {simple(ir, OP_SELECT, span.is_needed, steps, zero),
                          first,
                          span.common[LEFT].first,
                          span.common[LEFT].end,
                          span.common[RIGHT].first,
                          span.common[RIGHT].end};
  Point at = point_parameters(t, "column", 1);
  const Expr *out = array_parameter(ir, "out", TYPE_I32, "int", 0);
  Scope *around = t->e.scope;
  const Expr *hook = open_lambda(&t->e, "span", at.batch, at.row_tile, at.column_tile, out, NULL);
  Spot *spot = spot_of_tile(t, at);
  int count = has_range(p) ? COUNT_OF(fields) : 1;
  for (int i = 0; i < count; i++)
    fields[i] = simple_cast(ir, TYPE_I32, spot_value(spot, fields[i]));
  emit_all(&t->e, fields, count);
  for (int i = 0; i < count; i++) assign(&t->e, array_item(ir, out, i, NULL), fields[i]);
  leave_to(&t->e, around);
  return hook;
}

// The last step may reach past the depth.
static const Expr *term_parameter(const Tiled *t) {
  Ir *ir = t->p->ir;
  return counter(ir, "term", shifted(ir, t->depth.items[0].extent, tile_length(t->depth)));
}

// It takes the term as it is, since the simplifier would take the depth's index to be in range.
static const Expr *is_within(Spot *spot, const Product *p, IndexBounds range, const Expr *term) {
  Ir *ir = p->ir;
  const Expr *k = plus(ir, term, index_low(p->depth.items[0]));
  return both(ir, simple(ir, OP_LESS_EQUAL, spot_value(spot, range.first), k),
              below(ir, k, spot_value(spot, range.end)));
}

static const Expr *emit_keeps(Tiled *t, int side) {
  Ir *ir = t->p->ir;
  const Expr *batch = counter(ir, "batch", tiling_count(ir, t->batch));
  const Expr *tile = tile_parameter(t, "tile", side), *term = term_parameter(t);
  const Expr *row = counter(ir, "row", ir_integer(ir, tile_length(t->sides[side])));
  Scope *around = t->e.scope;
  const Expr *hook =
      open_lambda(&t->e, side == LEFT ? "keeps_left" : "keeps_right", batch, tile, row, term, NULL);
  Spot *spot = spot_start(&t->e, 1);
  spot_locate(spot, t->batch, batch, ir_integer(ir, 0));
  spot_locate(spot, t->sides[side], tile, row);
  emit_return(&t->e, is_within(spot, t->p, t->p->sides[side].range, term));
  leave_to(&t->e, around);
  return hook;
}

static const Expr *emit_one_term(Tiled *t) {
  const Product *p = t->p;
  Ir *ir = p->ir;
  Point at = point_parameters(t, "column", 1);
  const Expr *term = term_parameter(t);
  Scope *around = t->e.scope;
  const Expr *hook = open_lambda(&t->e, "one_term", at.batch, at.row_tile, at.column_tile, at.row,
                                 at.column, term, NULL);
  Spot *spot = spot_at(t, at, 1);
  spot_locate(spot, flat_tiling(ir, p->depth, 1), term, ir_integer(ir, 0));
  const Expr *counts = is_within(spot, p, p->range, term);
  emit_return(&t->e, simple(ir, OP_SELECT, counts, spot_value(spot, p->terms.items[0]),
                            ir_real(ir, TYPE_F32, 0)));
  leave_to(&t->e, around);
  return hook;
}

const Expr *emit_tile_ranges(Tiled *t) {
  const Expr *span = emit_span(t, true), *left = emit_keeps(t, LEFT), *right = emit_keeps(t, RIGHT);
  return call(t->p->ir, TYPE_BOOL, "tk::tile_ranges", span, left, right, NULL);
}

const Expr *emit_sparse_tiles(Tiled *t, const Tensor *tickets, bool any_along_depth) {
  Ir *ir = t->p->ir;
  PUSH(ir->arena, t->function.written, tickets->buffer);
  // TMA's rows must start at whole pieces, and are best at whole lines.
  const Expr *args[5] = {address_of(ir, tickets, ir_integer(ir, 0)), emit_span(t, any_along_depth)};
  int count = 2;
  if (has_sloping_range(t->p)) {
    for (int side = 0; side < SIDES; side++) args[count++] = emit_keeps(t, side);
    args[count++] = emit_one_term(t);
  }
  Payload maker = {.function =
                       has_range(t->p) ? "tk::sparse_tiles<true>" : "tk::sparse_tiles<false>"};
  return ir_node(ir, OP_CALL, TYPE_BOOL, maker, count, args);
}
