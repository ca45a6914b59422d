// One launch as a CUDA kernel, with a comment that says how to launch it.
#ifndef TKC_CUDA_FUNCTION_H
#define TKC_CUDA_FUNCTION_H

#include "compiler/codegen/statement.h"
#include "runtime/base/text.h"

// Launches that do the work of a stage with `passes`.
typedef struct {
  const Stage *stage;
  int launches;
} Repeat;

typedef struct {
  StageList stages; // each has blocks of its own
  Function function;
  const char *symbol;
  LaunchFacts is;
  bool starts_early;    // see PlanLaunch
  LIST(Repeat) repeats; // that start with this launch, outermost first
} Launch;

typedef LIST(Launch) LaunchList;

// Scratch is already laid out.
PlanLaunch cuda_function(Compilation *c, LaunchList launches, int number, Text *text);

#endif
