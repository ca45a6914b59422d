// A scan is a reduction whose range grows by one with each step of an index that its body does not
// use, but for a maximum over the same range that it follows. Along that index, all its values
// together take linear work.
#ifndef TKC_STAGE_SCAN_H
#define TKC_STAGE_SCAN_H

#include "compiler/stage/online.h"

typedef struct {
  const Expr *reduction;
  const Expr *term; // what each step of the index adds
  bool exclusive;   // the value leaves out the step's own term

  // A sum that follows a running maximum is scanned together with that, in pairs. Each term is then
  // taken against its own score. Otherwise these are null.
  const Following *following;
  const Expr *score;

  const Expr *when; // if not null, the range is empty where this fails
} Scan;

static inline int values_in_state(const Scan *scan) { return scan->following ? 2 : 1; }

typedef LIST(Scan) ScanList;

// `scan` may be null.
bool is_scan(Ir *ir, const Expr *expr, const Expr *along, Scan *scan);

// Whether it would be one if `along` ran from its end to its start.
bool is_backward_scan(Ir *ir, const Expr *expr, const Expr *along);

// The scans along the store's column that use all the rows.
ScanList store_scans(Ir *ir, const Stage *stage, const Store *store);
bool stage_has_scans(Ir *ir, const Stage *stage);

// Those of some stores, each once, less the maxima that come with the sums that follow them.
ScanList distinct_scans(Ir *ir, const Stage *stage, const Store *stores, int count);

// The stage with each scan replaced by its term, which reads memory as the lowered scan does.
Stage with_terms_for_scans(Ir *ir, const Stage *stage);

// In a ragged column, a scan starts where the column does. It may stand in a store or in the terms
// of a row reduction. Only a layout with `scans_ragged_rows` takes linear work for it.
// These are the ones along `column` that `roots` hold outside any other reduction.
ScanList ragged_scans(Ir *ir, const Expr *column, ExprList roots);
bool has_ragged_scans(Ir *ir, const Stage *stage);
Stage with_terms_for_ragged_scans(Ir *ir, const Stage *stage);

#endif
