// Reductions in a product's epilogue. If a stage reduces a product's results along a short column,
// that column becomes a segment of the tiles' rows, which a few neighbouring threads hold in their
// registers. They reduce it there, so the results themselves are never stored.
#ifndef TKC_SCHEDULE_PRODUCT_SEGMENTS_H
#define TKC_SCHEDULE_PRODUCT_SEGMENTS_H

#include "compiler/schedule/product/product.h"

enum { LONGEST_SEGMENT = 256 };

typedef struct {
  const Expr *reduction; // as the stage has it
  const Expr *term;      // over the flat rows
  const Expr *result;    // a leaf that stands for it in later terms, and in the stores
} SegmentReduction;

typedef struct Segments {
  const Stage *stage;
  const Expr *column;
  const Expr *counted_by; // the row whose segments lie end to end in the operands, or null
  int length;             // a power of 2, which may be more than the column has
  ExprList inner;         // the reductions that are not along the column

  // The stage with a row for each result of the product. Its stores only show that work: first come
  // the `inner` reductions, then all that is worked out from them.
  Stage flat;
  const Expr *along; // the flat row that runs along the segments
  const Expr *end;   // of the column

  LIST(SegmentReduction) reductions; // each after those that it needs
  Stage for_segments, for_results;   // the true stores, over the flat rows
} Segments;

// Null unless the stage's threads could share `column` so.
const Segments *find_segments(Compilation *c, const Stage *stage, const Expr *column);

// The product in the flat stage, with the segments along its right side. False if it has none that
// the tensor cores take as it stands.
bool find_segmented_product(Compilation *c, const Segments *s, Product *p);

// The stage with the inner reductions that `flat`, a changed form of its flat stage, has.
Stage with_inner_reductions(Ir *ir, const Segments *s, const Stage *flat);

#endif
