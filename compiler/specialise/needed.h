// A read outside a tensor is an error only if a stored value depends on it. Where every element of
// a let reaches one, the let can be checked as it is made, and its faults need not be passed on.
#ifndef TKC_SPECIALISE_NEEDED_H
#define TKC_SPECIALISE_NEEDED_H

#include "compiler/ir/kernel.h"
#include "compiler/ir/rewrite.h"
#include "compiler/specialise/usage.h"

// By tensor number, whether each element is sure to be needed. `sizes` puts in those that are
// known.
const bool *find_wholly_needed(const Kernel *kernel, const Usage *usage, Rewrite *sizes);

#endif
