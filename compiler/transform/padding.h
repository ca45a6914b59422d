// A window may repeat, reflect or wrap its image's edges, as in `x[clamp(t + k - 3, 0, T - 1)]`.
// Over a padded image, which is a let, it is a plain window: tiles can be copied as they lie, and
// its gradient is a window too, with one term for each element left to scatter.
#ifndef TKC_TRANSFORM_PADDING_H
#define TKC_TRANSFORM_PADDING_H

#include "compiler/ir/kernel.h"

// A checked kernel with the same meaning, or null if `kernel` sums no such window.
const Kernel *name_padded_images(Ir *ir, const Kernel *kernel);

// The same for only those whose sums run over channels too, which are matrix products.
const Kernel *name_padded_operands(Ir *ir, const Kernel *kernel);

// Whether the value only reads a tensor, at subscripts that fold back into it.
bool is_padded_image(Arena *arena, const Expr *value);

#endif
