// What the parts that check a call of a kernel share.
#ifndef TKC_CHECK_KERNEL_CALL_H
#define TKC_CHECK_KERNEL_CALL_H

#include "compiler/check/checker.h"

// What a call gives for one of the callee's parameters.
typedef struct {
  const Node *node;      // the argument, or an output's target
  NameBinding *declared; // the parameter, among the callee's names
  CheckedOperand scalar;

  NameBinding *tensor; // null for a scalar, or a target that is a new let
  ExprList leading;    // the subscripts of a slice
  ExprList shape;      // of the tensor or slice
} CallArgument;

typedef struct {
  ExprList extents;
  const CallArgument *giver; // null if no input has them
} GivenAxes;

typedef struct {
  Checker *checker;
  const StatementSyntax *statement;
  const Kernel *callee;    // its signature alone, in its own sizes
  const Table *names;      // the callee's bindings
  CallArgument *arguments; // by parameter
  Type *types;             // by the callee's type variable
  const Expr **sizes;      // by the callee's size: its value in the caller's, or null
  GivenAxes *axes;         // the same, for one that is declared with `...`
} KernelCall;

static inline Type parameter_type(const KernelCall *call, const Parameter *parameter) {
  return parameter->type_variable < 0 ? parameter->type : call->types[parameter->type_variable];
}

// arguments.c. It reads the arguments and the targets, and finds the types. False after an error.
bool match_arguments(KernelCall *call);

// call_sizes.c. It finds the sizes, and requires every dimension to fit. False after an error.
bool solve_call_sizes(KernelCall *call);
const Expr *in_callers_sizes(const KernelCall *call, const Expr *size);
ExprList parameter_shape(const KernelCall *call, const Parameter *parameter);
ExprList parameter_axes(const KernelCall *call, const Parameter *parameter);

#endif
