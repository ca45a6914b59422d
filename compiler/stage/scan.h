// A scan is a reduction whose range grows by one with each step of an index that its body does not
// use. Along that index, all its values together take linear work.
#ifndef TKC_STAGE_SCAN_H
#define TKC_STAGE_SCAN_H

#include "compiler/stage/stage.h"

typedef struct {
  const Expr *reduction;
  const Expr *term; // what each step of the index adds
  bool exclusive;   // the value leaves out the step's own term
} Scan;

typedef LIST(Scan) ScanList;

// `scan` may be null.
bool is_scan(Ir *ir, const Expr *expr, const Expr *along, Scan *scan);

// Whether it would be one if `along` ran from its end to its start.
bool is_backward_scan(Ir *ir, const Expr *expr, const Expr *along);

// The scans along the store's column that use all the rows.
ScanList store_scans(Ir *ir, const Stage *stage, const Store *store);
bool stage_has_scans(Ir *ir, const Stage *stage);

// The stage with each scan replaced by its term, which reads memory as the lowered scan does.
Stage with_terms_for_scans(Ir *ir, const Stage *stage);

#endif
