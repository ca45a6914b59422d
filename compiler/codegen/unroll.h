// Holds a function's code to a budget, so that compile time has a bound. NVVM judges each loop by
// its own size, however many copies of it the unrolled loops and the skeleton around it make.
#ifndef TKC_CODEGEN_UNROLL_H
#define TKC_CODEGEN_UNROLL_H

#include "compiler/codegen/statement.h"

// Sets `most_copies` on the loops that add most to the code, until it fits or none is left.
void limit_unrolling(Body body);

#endif
