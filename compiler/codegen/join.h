// Makes one CUDA function of several, each of which gets its own range of blocks.
#ifndef TKC_CODEGEN_JOIN_H
#define TKC_CODEGEN_JOIN_H

#include "compiler/codegen/statement.h"

// The parts come from layouts, and are used up. One whose threads work together must have blocks of
// `threads`; the threads of any other are dealt out anew. Only the last may have clusters.
Function join_functions(Ir *ir, const Function *parts, const char *const *names, int count,
                        int threads);

#endif
