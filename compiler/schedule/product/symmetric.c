#include "compiler/schedule/product/symmetric.h"

#include "compiler/ir/simplify.h"
#include "compiler/schedule/product/span.h"
#include "compiler/stage/domain.h"

enum { SHORTEST_MIRRORED_SIDE = 512 }; // with less, most tiles lie on the diagonal

static bool is_symmetric(const Product *p) {
  const Expr *term = p->terms.items[0];
  if (p->terms.count > 1 || term->op != OP_MULTIPLY || p->sides[LEFT].indices.count != 1 ||
      p->sides[RIGHT].indices.count != 1)
    return false;
  const Expr *row = innermost(p->sides[LEFT].indices), *column = innermost(p->sides[RIGHT].indices);
  if (index_end(row) != index_end(column) || term->nesting ||
      typical_extent(p->ir, row) < SHORTEST_MIRRORED_SIDE)
    return false;
  Rewrite *swapping = rewrite_create(p->ir);
  swapping->images[row->as.number] = column;
  swapping->images[column->as.number] = row;
  return rewrite(swapping, term->args[0]) == term->args[1];
}

void offer_mirrored(const Product *p, Offers *offers) {
  if (!is_symmetric(p) || has_masked_results(p)) return;
  Ir *ir = p->ir;
  ExprList rows = p->stage->rows;
  const Expr *row = innermost(p->sides[LEFT].indices), *column = innermost(p->sides[RIGHT].indices);
  const Expr *sum = p->reductions.items[0], *is_lower = simple(ir, OP_LESS_EQUAL, column, row);
  const Tensor *lower =
      scratch_for(p->c, "triangle", rows,
                  simple(ir, OP_SELECT, is_lower, sum, ir_constant(ir, sum->type, (Value){0})));
  lower->buffer->purpose = "the product is symmetric, so only half of it is summed";
  const Expr **mirrored = COPY_ARRAY(ir->arena, rows.items, rows.count);
  mirrored[row->as.number] = column;
  mirrored[column->as.number] = row;
  Rewrite *with = rewrite_create(ir);
  rewrite_as(with, sum,
             simple(ir, OP_SELECT, is_lower, ir_read(ir, lower, rows.items),
                    ir_read(ir, lower, mirrored)));
  TensorList first = {COPY_ARRAY(ir->arena, &lower, 1), 1, 1};
  offer_stage(ir->arena, offers, first, stage_rewrite(with, p->stage));
}
