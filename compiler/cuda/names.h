// Gives each thing in a CUDA function a name that is safe and its own.
#ifndef TKC_CUDA_NAMES_H
#define TKC_CUDA_NAMES_H

#include "runtime/base/arena.h"

#include <stdbool.h>

typedef struct Names Names;

Names *names_create(Arena *arena);

// Keeps `name` for a later names_take of the same spelling: no mangling will land on it.
void names_expect(Names *names, const char *name);

// `wanted` itself if it is safe and not in use; otherwise a mangling of it that is.
const char *names_take(Names *names, const char *wanted);

// The same for a name that the generator made up, which gives way to every expected name.
const char *names_invent(Names *names, const char *wanted);

// Ends the use of a name, when its C scope closes.
void names_release(Names *names, const char *name);

// Whether C++, CUDA, their headers or the generator already give `name` a meaning.
bool name_is_reserved(const char *name);

// The symbol of a kernel's launch, after the tensor that it stores. `names` holds those of its
// earlier launches. Different kernels or launches never share one.
const char *launch_symbol(Names *names, const char *kernel, const char *tensor);

#endif
