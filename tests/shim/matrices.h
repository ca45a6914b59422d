// The tensor cores, ldmatrix, stmatrix and TMA. They are here, and not among a kernel's stand-ins,
// since kernels are built without optimisation. host.h says what each does.
#ifndef TKC_SHIM_MATRICES_H
#define TKC_SHIM_MATRICES_H

#include "tests/shim/host.h"

void matrices_multiply(const ShimHost *host, const ShimProduct *own);
void matrices_move(const ShimHost *host, const ShimMatrices *own);
int matrices_move_box(const ShimHost *host, const ShimBox *box);

#endif
