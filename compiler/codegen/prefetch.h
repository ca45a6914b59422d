// Blocks that wait for each other leave the memory idle meanwhile. So each first asks the L2 cache
// for what a later block will read.
#ifndef TKC_CODEGEN_PREFETCH_H
#define TKC_CODEGEN_PREFETCH_H

#include "compiler/codegen/tile.h"

// `ahead` is placed at that later block, and holds its rows whole.
void prefetch_rows(Tile *ahead);

#endif
