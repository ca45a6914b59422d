// The stores of one pass.
#ifndef TKC_CODEGEN_STORES_H
#define TKC_CODEGEN_STORES_H

#include "compiler/codegen/tile.h"

typedef struct {
  const Store *store;
  const Expr *offset; // in the stage's indices; null for a fault
  const Expr *holder; // a total's accumulator, or an atomic store's private copies; or null
} Output;

typedef LIST(Output) OutputList;

// The outputs all have the place's indices, and perhaps more of their own.
void emit_stores(Tile *tile, const Place *place, OutputList outputs);

#endif
