// One self-contained CUDA file: kernels, after just the device helpers that they use.
#ifndef TKC_CUDA_UNIT_H
#define TKC_CUDA_UNIT_H

#include "runtime/base/arena.h"

// `kernels` is the text of one plan's kernels, or of several plans' joined. Compile the result as
// C++17 with --fmad=false: the compiler has already chosen each fused multiply-add.
const char *cuda_unit(Arena *arena, const char *kernels);

#endif
