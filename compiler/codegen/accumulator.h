// A combiner's state in a thread's registers, and the statements that start, step, merge and finish
// it.
#ifndef TKC_CODEGEN_ACCUMULATOR_H
#define TKC_CODEGEN_ACCUMULATOR_H

#include "compiler/codegen/emit.h"
#include "compiler/ir/combiner.h"

typedef struct {
  Op op;
  const Expr *state; // a local, or its element at the loops that it was declared over
  ExprList loops;
  const Expr *banked; // the rest of a long float sum, or null
} Accumulator;

// One for each point of `loops`. `range` is an index with the reduction's bounds as seen from here.
Accumulator accumulator_declare(Emitter *e, const Expr *reduction, const Expr *range,
                                ExprList loops);

// The same for a reduction that merges results, and that the program does not name.
Accumulator accumulator_named(Emitter *e, const char *name, Op op, Type type, ExprList loops);

// The same for a state that the caller has spelled out.
Accumulator accumulator_from(Emitter *e, Op op, Local *local, const Expr *start, ExprList loops);

// Unless the combiner commutes, terms must come in the order of their places `at`.
void accumulator_step(Emitter *e, const Accumulator *accumulator, const Expr *term, const Expr *at);

// A float sum that one thread gives more terms than this is banked every so often.
enum { LONGEST_PLAIN_SUM = 4096, TERMS_BETWEEN_BANKINGS = 256 };

// Lets a float sum be banked, if it may get `most_terms` and those are too many.
void accumulator_expect(Emitter *e, Accumulator *accumulator, double most_terms);

// Both do nothing unless it can be. The second leaves the whole sum in the state again.
void accumulator_bank(Emitter *e, const Accumulator *accumulator);
void accumulator_withdraw(Emitter *e, Accumulator *accumulator);

// Leaves the whole in every thread. `function` is a device helper that takes a state and a functor.
void accumulator_merge(Emitter *e, const Accumulator *accumulator, const char *function);

const Expr *accumulator_result(Ir *ir, const Accumulator *accumulator);

const Expr *combiner_functor(Ir *ir, Op reduction);

#endif
