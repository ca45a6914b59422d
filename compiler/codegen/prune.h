// Drops the constants, loops and conditions that lowering made but nothing came to use.
#ifndef TKC_CODEGEN_PRUNE_H
#define TKC_CODEGEN_PRUNE_H

#include "compiler/codegen/statement.h"

void prune(Body *body);

#endif
