// A plan in words, for `--emit plan`.
#ifndef TKC_PLAN_REPORT_H
#define TKC_PLAN_REPORT_H

#include "compiler/cuda/function.h"

// `plan` has all but its report.
const char *report_plan(Compilation *c, LaunchList launches, const Expr *scratch_bytes,
                        const Plan *plan);

#endif
