// NVIDIA's assembler (ptxas 13.0) miscompiles an integer negation in two places. It drops the sign
// when it fuses two minima or maxima for sm_90 and later, and it leaves -(-32768) unwrapped when
// the optimiser narrows the negation to 16 bits. Such operands go through tk::opaque.
#ifndef TKC_CUDA_NEGATION_H
#define TKC_CUDA_NEGATION_H

#include "compiler/ir/kernel.h"

// Whether the optimiser might make a plain negation of it, as it does of `j - x` in a loop's first
// turn.
bool may_become_negation(const Expr *expr);

bool must_be_opaque(const Expr *expr, int operand);

#endif
