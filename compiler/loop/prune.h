// Drops the constants, loops and conditions that lowering made but nothing came to use.
#ifndef TKC_LOOP_PRUNE_H
#define TKC_LOOP_PRUNE_H

#include "compiler/loop/statement.h"

void prune(Body *body);

#endif
