// Walks over a nest's steps and their accesses.
#ifndef TKC_SCHEDULE_LOOP_STEPS_H
#define TKC_SCHEDULE_LOOP_STEPS_H

#include "compiler/schedule/loop/nest.h"

// Loops and statements, in the order of the source.
StepList all_steps(Arena *arena, Steps steps);

// The write comes last. A loop touches only what its count reads.
Touches touches_of(Ir *ir, const Step *step);

static inline const Expr *written_element(Ir *ir, const Store *store) {
  return ir_read(ir, store->target->buffer->first, store->subscripts);
}

// With one index for all of its own, if their ranges allow.
Store joined_store(Ir *ir, const Store *store);

// The same, but for a last index along which some reads stay the same. It has no indices if none
// does.
Store store_in_runs(Ir *ir, const Step *step);

// Whether `leaf` is in the expression, or in the range of an index there.
bool mentions(Arena *arena, const Expr *expr, const Expr *leaf);

// The same for a read of the nest's state.
bool reads_state(const Nest *nest, const Expr *expr);

const Expr *replace_leaf(Ir *ir, const Expr *expr, const Expr *leaf, const Expr *value);

#endif
