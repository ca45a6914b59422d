// A transposed read. The block loads its tile with threads along the read's own rows, and each
// thread then takes what it needs from shared memory.
#ifndef TKC_CODEGEN_EXCHANGE_H
#define TKC_CODEGEN_EXCHANGE_H

#include "compiler/codegen/tile.h"

// `read` lies along the last axis but one, which has no vectors.
void exchange_read(Tile *tile, const Expr *read);

#endif
