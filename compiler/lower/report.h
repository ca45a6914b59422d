// A plan in words, for `--emit plan`.
#ifndef TKC_LOWER_REPORT_H
#define TKC_LOWER_REPORT_H

#include "compiler/cuda/function.h"

void report_launch(Compilation *c, const Stage *stage, const Launch *launch, Text *text);

void report_scratch(Compilation *c, const Expr *bytes, Text *text);

#endif
