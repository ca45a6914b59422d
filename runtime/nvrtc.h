// NVRTC, found and loaded on first use.
#ifndef TKC_RUNTIME_NVRTC_H
#define TKC_RUNTIME_NVRTC_H

#include "runtime/bytes.h"

#include <stdint.h>

typedef struct {
  const char *source, *name;
  int arch;                   // 90 for sm_90
  bool arch_specific;         // sm_90a
  bool generated;             // by tkc, and so built with the options that it relies on
  bool runs_here;             // so the installed driver must accept it
  const char *const *options; // more of them, ending with a null; or null
  bool ptx;                   // in place of a cubin
} Compilation;

tk_status nvrtc_compile(const Compilation *compilation, Bytes *code);

// Loads NVRTC if need be. `version` is 13000 for 13.0.
tk_status nvrtc_describe(int *version, const char **path);
bool nvrtc_is_loaded(void);

tk_status nvrtc_add_folder(const char *folder);

// A hash of the settings that decide where NVRTC is found.
uint64_t nvrtc_search_hash(void);

#endif
