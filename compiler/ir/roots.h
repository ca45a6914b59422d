// Where walks of a statement start.
#ifndef TKC_IR_ROOTS_H
#define TKC_IR_ROOTS_H

#include "compiler/ir/kernel.h"

// The bounds of the tensor's indices, its value, and an update's condition and subscripts.
ExprList statement_roots(Arena *arena, const Tensor *tensor);

#endif
