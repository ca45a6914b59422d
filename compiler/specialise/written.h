// A let that is written has a computed type. If every write rounds to one 16-bit type, that holds
// it exactly, in half the bytes, and its products can go to the tensor cores.
#ifndef TKC_SPECIALISE_WRITTEN_H
#define TKC_SPECIALISE_WRITTEN_H

#include "compiler/ir/kernel.h"

// The type to store each tensor in, by number. All the versions of one let get the same.
const Type *find_stored_types(Arena *arena, const Kernel *kernel);

#endif
