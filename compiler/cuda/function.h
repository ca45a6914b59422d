// One launch as a CUDA kernel, with a comment that says how to launch it.
#ifndef TKC_CUDA_FUNCTION_H
#define TKC_CUDA_FUNCTION_H

#include "compiler/codegen/statement.h"
#include "runtime/base/text.h"

typedef struct {
  StageList stages; // each has blocks of its own
  Function function;
  const char *symbol;
  LaunchFacts is;
  int repeated; // see PlanLaunch
  const Expr *passes;
} Launch;

typedef LIST(Launch) LaunchList;

// Scratch is already laid out.
PlanLaunch cuda_function(Compilation *c, LaunchList launches, int number, Text *text);

#endif
