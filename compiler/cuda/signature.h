// The parameters of a CUDA function: whatever its body refers to, in the kernel's declared order.
#ifndef TKC_CUDA_SIGNATURE_H
#define TKC_CUDA_SIGNATURE_H

#include "compiler/codegen/statement.h"
#include "compiler/cuda/names.h"

typedef struct {
  PlanArgumentKind kind;
  int order;
  const char *name;
  const Buffer *buffer;    // of a tensor or of scratch
  const Expr *value;       // of a scalar or an integer
  const View *view;        // if the buffer is passed as a tensor map
  bool written, contended; // see Function
} Argument;

typedef struct {
  LIST(Argument);
  ExprMap inverses; // by divisor; each is the value of an argument
} Signature;

Signature find_signature(Compilation *c, const Function *function, Names *names);

// Of the argument with this buffer or value; with neither, that of the bounds error.
const char *argument_name(const Signature *signature, const Buffer *buffer, const Expr *value);

#endif
