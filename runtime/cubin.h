// From CUDA source to a cubin, by way of the disk cache.
#ifndef TKC_RUNTIME_CUBIN_H
#define TKC_RUNTIME_CUBIN_H

#include "runtime/nvrtc.h"

// `release` is tkc's version, which is part of the key.
tk_status cubin_of(const NvrtcCompilation *compilation, const char *release, Bytes *cubin);

// The same for several, side by side. Free each of the `cubins`, even if this fails.
tk_status cubins_of(const NvrtcCompilation *compilations, int count, const char *release,
                    Bytes *cubins);

#endif
