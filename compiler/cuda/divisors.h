// A GPU has no instruction that divides integers, and the long sequence that stands for one is slow
// to compile. So the host inverts each divisor that the sizes decide, and the kernel multiplies.
#ifndef TKC_CUDA_DIVISORS_H
#define TKC_CUDA_DIVISORS_H

#include "compiler/ir/kernel.h"
#include "compiler/ir/walk.h"

// Maps each such divisor among `nodes` to its inverse, a value that the launch is given.
// `constants` maps each local that never changes to its value.
ExprMap invert_divisors(Ir *ir, const Kernel *kernel, ExprList nodes, const ExprMap *constants);

#endif
