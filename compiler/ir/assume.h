// What the conditions around an expression say of its integers.
#ifndef TKC_IR_ASSUME_H
#define TKC_IR_ASSUME_H

#include "compiler/ir/linear.h"

enum { MAX_GAPS = 32 };

typedef struct {
  Linear gaps[MAX_GAPS]; // each is at least 0
  int count;
  Levels needs;
} Assumptions;

// The gaps are large, so they are not cleared.
static inline void assume_nothing(Assumptions *known) { known->count = 0, known->needs = 0; }

void assume(Ir *ir, Assumptions *known, const Expr *condition, bool holds);

// Whether `comparison` is then sure to come out as `holds`.
bool is_implied(Ir *ir, const Assumptions *known, const Expr *comparison, bool holds);

#endif
