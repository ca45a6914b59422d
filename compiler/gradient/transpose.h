// The adjoint of a read. Where the subscripts can be solved for the indices, each element gathers
// the terms that came from it, so a convolution's gradient is a convolution and a scan's is a scan
// the other way. Otherwise the terms are scattered with `+=`.
#ifndef TKC_GRADIENT_TRANSPOSE_H
#define TKC_GRADIENT_TRANSPOSE_H

#include "compiler/gradient/flow.h"

// `flow` goes to the element of `tensor` at `subscripts`, for each point of `indices`.
typedef struct {
  const Tensor *tensor;
  const Expr *const *subscripts;
  ExprList indices;
  Flow flow;
  bool is_slice; // each index is a whole dimension, the other subscripts have none, and no guard
} Scatter;

// The terms at other indices, at which `flow` is already.
Scatter moved_scatter(Scatter terms, const Rebinding *to, Flow flow);

// What has flowed into a tensor so far.
typedef struct {
  // In a loop, the gradient from the later passes. A read of a slice then adds to just that slice.
  const Tensor *base;
  Flow gathered;          // over the tensor's axes
  LIST(Scatter) scatters; // their indices are at levels 0, 1, ...
} Adjoint;

// See flow.h for `is_exact`.
void add_to_adjoint(Ir *ir, Adjoint *adjoint, Scatter terms, bool is_exact);

#endif
