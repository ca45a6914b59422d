#include "compiler/schedule/rank/count.h"

#include "compiler/ir/combiner.h"
#include "compiler/ir/simplify.h"

enum { MOST_COMPARED_TERMS = 8, MOST_NODES = 64 }; // of one term

// Whether the term at `other` stands before the one at the rank's own index.
static const Expr *stands_before(Ir *ir, const Expr *ranked, const Expr *other) {
  const Expr *index = reduction_index(ranked), *own = reduction_body(ranked);
  const Expr *theirs = substitute(ir, own, index, other);
  const Expr *beats = descends(ranked) ? below(ir, own, theirs) : below(ir, theirs, own);
  const Expr *ties = simple(ir, OP_EQUAL, own, theirs);
  if (type_is_float(own->type)) {
    const Expr *is_nan = simple(ir, OP_IS_NAN, theirs);
    ties = simple(ir, OP_OR, ties, is_nan);
    beats = simple(ir, OP_OR, beats, both(ir, is_nan, simple(ir, OP_EQUAL, own, own)));
  }
  return both(ir, simple(ir, OP_NOT_EQUAL, other, index),
              simple(ir, OP_OR, beats, both(ir, ties, below(ir, other, index))));
}

const Expr *rank_by_counting(Ir *ir, const Expr *ranked) {
  const Expr *index = reduction_index(ranked), *term = reduction_body(ranked);
  const Expr *other =
      ir_index(ir, index->as.number + 1, index_low(index), index_end(index), "other");
  const Expr *before = simple_cast(ir, TYPE_I64, stands_before(ir, ranked, other));
  const Expr *is_it = simple(ir, OP_EQUAL, simple(ir, OP_SUM, other, before), rank_of(ranked));
  if (is_search(ranked)) {
    const Expr *next = simple(ir, OP_SELECT, is_it, shifted(ir, index, 1), ir_integer(ir, 0));
    return shifted(ir, simple(ir, OP_SUM, index, next), -1);
  }
  Op extreme = combiner_of(ranked->op)->of_values;
  return simple(ir, extreme, index,
                simple(ir, OP_SELECT, is_it, term, identity_of(ir, extreme, term->type)));
}

// Of two terms, whether the one with the lower index also stands first.
static const Expr *keeps_its_lead(Ir *ir, const Expr *ranked, const Expr *first,
                                  const Expr *later) {
  const Expr *leads = simple(ir, descends(ranked) ? OP_GREATER_EQUAL : OP_LESS_EQUAL, first, later);
  return type_is_float(first->type) ? simple(ir, OP_OR, leads, simple(ir, OP_IS_NAN, first))
                                    : leads;
}

const Expr *rank_by_comparing(Ir *ir, const Expr *ranked) {
  const Expr *index = reduction_index(ranked), *term = reduction_body(ranked);
  const Expr *extent = index_extent(ir, index), *terms[MOST_COMPARED_TERMS];
  if (!is_search(ranked) || !is_constant(extent) || extent->range.high > MOST_COMPARED_TERMS ||
      walk(ir->arena, term).count > MOST_NODES)
    return NULL;
  int count = (int)extent->range.high;
  for (int i = 0; i < count; i++)
    terms[i] = substitute(ir, term, index, shifted(ir, index_low(index), i));
  const Expr *place = ir_integer(ir, -1);
  for (int i = 0; i < count; i++) {
    const Expr *ahead = ir_integer(ir, count - 1 - i);
    for (int j = 0; j < count; j++) {
      if (j == i) continue;
      const Expr *leads = keeps_its_lead(ir, ranked, terms[j < i ? j : i], terms[j < i ? i : j]);
      ahead = simple(ir, j < i ? OP_ADD : OP_SUBTRACT, ahead, simple_cast(ir, TYPE_I64, leads));
    }
    place = simple(ir, OP_SELECT, simple(ir, OP_EQUAL, ahead, rank_of(ranked)),
                   shifted(ir, index_low(index), i), place);
  }
  return place;
}
