// One launch as a CUDA kernel, with a comment that says how to launch it.
#ifndef TKC_CUDA_FUNCTION_H
#define TKC_CUDA_FUNCTION_H

#include "compiler/loop/statement.h"
#include "runtime/base/text.h"

typedef struct {
  Function function;
  const char *schedule;
  int number, count; // among the kernel's launches
} Launch;

// Scratch is already laid out.
PlanLaunch cuda_function(Compilation *c, const Launch *launch, Text *text);

#endif
