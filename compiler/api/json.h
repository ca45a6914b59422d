// Plans for programs to read: `--emit json`, whose members docs/cli.md lists.
#ifndef TKC_API_JSON_H
#define TKC_API_JSON_H

#include "compiler/api/program.h"
#include "runtime/base/text.h"
#include "runtime/plan.h"

// Each kernel has one plan.
void write_plans_as_json(Text *text, const tk_kernel *kernels, const Plan *plans, int count);

#endif
