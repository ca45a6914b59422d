// Compiling CUDA source with NVRTC.
#ifndef TKC_RUNTIME_NVRTC_H
#define TKC_RUNTIME_NVRTC_H

#include "runtime/bytes.h"
#include "runtime/nvrtc_library.h"

typedef struct {
  const char *source, *name;
  int arch;                   // 90 for sm_90
  bool arch_specific;         // sm_90a
  bool generated;             // by tkc, and so built with the options that it relies on
  bool runs_here;             // so the installed driver must accept it
  const char *const *options; // more of them, ending with a null; or null
  bool ptx;                   // in place of a cubin
  _Atomic bool *compiled;     // if not null, cubin_of sets it when the cache did not have the code
} NvrtcCompilation;

tk_status nvrtc_compile(const NvrtcCompilation *compilation, Bytes *code);

#endif
