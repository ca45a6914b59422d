// The hook `load(batch, tile, step, address, full)` of the wgmma skeleton, which starts the TMA
// loads of one side's share of a slot.
#ifndef TKC_SCHEDULE_PRODUCT_TMA_LOADER_H
#define TKC_SCHEDULE_PRODUCT_TMA_LOADER_H

#include "compiler/schedule/product/wgmma.h"

// The steps of the product's addend, which come first; 0 if it has none.
const Expr *addend_steps(const Product *p);

const Expr *emit_tma_loader(Tiled *t, const WgmmaShape *shape, int side, bool along_side);

#endif
