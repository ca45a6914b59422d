// The hook `load(batch, tile, step, row, k, out)` of the skeletons whose own threads fill their
// slots. It counts in pieces of `lanes` elements, along K or along the side.
#ifndef TKC_SCHEDULE_PRODUCT_LOADER_H
#define TKC_SCHEDULE_PRODUCT_LOADER_H

#include "compiler/schedule/product/hooks.h"

typedef struct {
  const Expr *hook;
  const char *loading; // the name of a tk::Loading
  int lanes;
  bool copies;
} Loader;

// One that says where each operand's piece lies, for an asynchronous copy. It has no hook if some
// are not aligned runs of elements of `type`.
Loader emit_piece_loader(Tiled *t, int side, int lanes, bool along_side, Type type);

// One that fills `out[operand][lane]`. For the tensor cores, that is 0 past the end of K.
Loader emit_value_loader(Tiled *t, int side, int lanes, bool along_side);

#endif
