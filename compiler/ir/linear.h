// An i64 as a sum of atoms with integer factors, the form that subscripts are kept in.
#ifndef TKC_IR_LINEAR_H
#define TKC_IR_LINEAR_H

#include "compiler/ir/expr.h"

enum { MAX_TERMS = 20 };

typedef struct {
  const Expr *atom;
  int64_t factor;
} Term;

// It equals its expression modulo 2^64, and exactly where linear_range succeeds.
typedef struct {
  Term terms[MAX_TERMS];
  int count;
  int64_t constant;
  bool wrapped; // a factor or the constant overflowed
} Linear;

// An expression with too many terms is one atom.
Linear linear_of(const Expr *expr);

// These add `factor` times their operand. They give false, and spoil `sum`, if it has no room.
bool linear_add_atom(Linear *sum, const Expr *atom, int64_t factor);
bool linear_add(Linear *sum, const Linear *other, int64_t factor);
bool linear_add_expr(Linear *sum, const Expr *expr, int64_t factor);

int64_t linear_factor(const Linear *sum, const Expr *atom);

// False if the sum may leave i64.
bool linear_range(const Linear *sum, Range *range);

// The one spelling of a sum: added terms before subtracted ones, large factors first.
const Expr *linear_expr(Ir *ir, const Linear *sum);

// `product` over `factor`, if their spellings show that it divides exactly; otherwise null.
const Expr *exact_quotient(Ir *ir, const Expr *product, const Expr *factor);

// How many times 2 is known to divide `expr`. Unlike its `zeros`, this sees through `a - a % 8`.
int known_zeros(const Expr *expr);

#endif
