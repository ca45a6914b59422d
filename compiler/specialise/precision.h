// Where each float of a checked kernel goes, which decides the forms that may compute it.
//
// Values that differ only in their indices, or in being written out or named by a let, count as
// one. They then get one form, so that the two scores in `exp(s - max(s))` still cancel.
#ifndef TKC_SPECIALISE_PRECISION_H
#define TKC_SPECIALISE_PRECISION_H

#include "compiler/specialise/usage.h"

typedef enum {
  USE_ROUNDED = 1,   // to 16 bits, on a path that does not let its relative error grow
  USE_EXPONENT = 2,  // in the exponent of such a value, where only its absolute error counts
  USE_AMPLIFIED = 4, // on the way to 16 bits, where cancellation or a steep function may enlarge it
  USE_WIDE = 8,      // in an output of over 16 bits
  USE_DECISIVE = 16, // in a rounding function, a comparison, a search or a cast to an integer
  USE_WEIGHT =
      32, // as a term exp(s - max(s)) of a sum, whose largest terms hide the others' errors
} Use;

enum { USES_IN_16_BITS = USE_ROUNDED | USE_EXPONENT | USE_AMPLIFIED };

typedef struct {
  ExprMap outlines; // of each node
} Precision;

Precision find_precision(Ir *ir, const Kernel *kernel, const Usage *usage);

// A set of Use. It is empty for a node that is not the kernel's.
unsigned uses_of(const Precision *precision, const Expr *expr);

// The operand of erf, if `expr` is 1 + erf(x), which erfc(-x) gives with no cancellation.
const Expr *complemented_erf(const Expr *expr);

#endif
