// The values that scratch holds so far, so that each is worked out once, whatever the indices that
// its readers give it. The planner tries offers against it, and takes back what the losers added.
#ifndef TKC_STAGE_STORED_H
#define TKC_STAGE_STORED_H

#include "compiler/ir/kernel.h"
#include "compiler/ir/walk.h"

typedef struct StoredValue {
  const Tensor *tensor;
  bool is_filled;                    // a stage that writes it has been placed
  const Expr *key;                   // the same for values that differ only in their subscripts
  const struct StoredValue *earlier; // with that key
} StoredValue;

typedef LIST(const StoredValue *) StoredValues;

typedef struct {
  Ir *ir;
  ExprMap keys;   // of the nodes that have been looked up
  ExprMap latest; // by key
  StoredValues log;
} Stored;

Stored *stored_create(Ir *ir);

// `tensor` holds its `value` at its `indices`. It may be added again, once it is filled.
void stored_add(Stored *stored, const Tensor *tensor, bool is_filled);

// Whether the tensor has been added, and is yet to be filled.
bool stored_is_pending(Stored *stored, const Tensor *tensor);

// Takes back, and gives, all but the first `count` additions.
StoredValues stored_undo(Stored *stored, int count);

// A tensor whose own value is `value`, over `rank` indices; or null.
const Tensor *stored_tensor(Stored *stored, const Expr *value, int rank);

// Whether stored_read could find anything like `expr`, however its indices are renumbered.
bool stored_may_hold(Stored *stored, const Expr *expr);

// A read that equals `expr` at every point, or null.
const Expr *stored_read(Stored *stored, const Expr *expr);

#endif
