// Copies a checked kernel a statement at a time, for the rewrites that add statements to one.
// Nothing is simplified, since bounds errors are not written out yet.
#ifndef TKC_TRANSFORM_COPY_H
#define TKC_TRANSFORM_COPY_H

#include "compiler/ir/kernel.h"
#include "compiler/ir/walk.h"

typedef struct {
  Ir *ir;
  const Kernel *old;
  Kernel *kernel;
  const Tensor **versions; // by old number: what stands for it now
  ExprMap counters;        // likewise
  const ForLoop *loop;     // the new one that is open
} Copier;

Copier start_copying(Ir *ir, const Kernel *old);
const Kernel *finish_copying(Copier *copier);

static inline const Tensor *version_of(const Copier *copier, const Tensor *old) {
  return old ? copier->versions[old->number] : NULL;
}

// `done` holds each node's copy, so the caller may put in others beforehand.
const Expr *copy_plainly(Copier *copier, ExprMap *done, const Expr *root);
void copy_tensor(Copier *copier, ExprMap *done, const Tensor *old);

// A tensor that stands for `old` from now on, and still has its expressions.
Tensor *copy_version(Copier *copier, const Tensor *old, const Tensor *previous);

// Adds a let that no old tensor stands for. Its indices run from 0, and `value` is a copy already.
const Tensor *add_let(Copier *copier, const Tensor *reader, const char *name, ExprList indices,
                      const Expr *value);

// Adds a let for `node` of the statement `reader`, and gives the read that takes its place.
typedef const Expr *Naming(Copier *copier, const Tensor *reader, const Expr *node);

// A kernel with no loops, with `name` applied to the `nodes` of each statement, which are by its
// number. Null if there are none.
const Kernel *copy_with_lets(Ir *ir, const Kernel *kernel, const ExprList *nodes, Naming *name);

#endif
