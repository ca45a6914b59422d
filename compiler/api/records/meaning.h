// What a kernel says, apart from the rest of its file.
#ifndef TKC_API_RECORDS_MEANING_H
#define TKC_API_RECORDS_MEANING_H

#include "compiler/api/program.h"
#include "runtime/hash.h"

// Of the text of the kernel and of the functions that it reaches, without spaces and comments. It
// takes nothing from the IR, which changes from one release to the next.
Hash hash_meaning(Arena *arena, const tk_kernel *kernel);

#endif
