// Bounds errors, written out as expressions. The fault of a value is a u32: 0, or the number of an
// access outside a tensor that the value depends on. Where the simplifier takes it to 0, the
// accesses are proved safe and cost nothing; what is left is checked by the kernel.
#ifndef TKC_SPECIALISE_FAULT_H
#define TKC_SPECIALISE_FAULT_H

#include "compiler/stage/stage.h"

typedef struct {
  Compilation *c;
  const Tensor **of_lets; // by tensor number: a let whose elements are that let's faults, or null
  LIST(struct FaultSite) sites;
  ExprMap guards; // the selects that narrow_fault applies to
} Faults;

// The fault of a checked statement at one point of its first `index_count` indices, not simplified.
const Expr *statement_fault(Faults *faults, const Tensor *statement, int *index_count);

// A rewrite's `after` for such an expression: uses each guard to settle the checks under it.
const Expr *narrow_fault(const Faults *faults, const Expr *expr, const Expr *const *args);

// The number of a fault that is sure to happen at some point of the store's indices, or 0.
int certain_fault(Ir *ir, const Store *store);

// `sizes` puts in the sizes that are known.
const char *fault_message(const Faults *faults, int number, Rewrite *sizes);

#endif
