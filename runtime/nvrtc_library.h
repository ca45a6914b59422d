// The NVRTCs that are installed, and which of them can serve a GPU and its driver.
#ifndef TKC_RUNTIME_NVRTC_LIBRARY_H
#define TKC_RUNTIME_NVRTC_LIBRARY_H

#include "runtime/call.h"

#include <stdint.h>

typedef struct NvrtcProgram *Program;

#define NVRTC_FUNCTIONS(X)                                                                         \
  X(int, nvrtcVersion, int *, int *)                                                               \
  X(int, nvrtcGetNumSupportedArchs, int *)                                                         \
  X(int, nvrtcGetSupportedArchs, int *)                                                            \
  X(const char *, nvrtcGetErrorString, int)                                                        \
  X(int, nvrtcCreateProgram, Program *, const char *, const char *, int, void *, void *)           \
  X(int, nvrtcDestroyProgram, Program *)                                                           \
  X(int, nvrtcCompileProgram, Program, int, const char *const *)                                   \
  X(int, nvrtcGetProgramLogSize, Program, size_t *)                                                \
  X(int, nvrtcGetProgramLog, Program, char *)                                                      \
  X(int, nvrtcGetCUBINSize, Program, size_t *)                                                     \
  X(int, nvrtcGetCUBIN, Program, char *)                                                           \
  X(int, nvrtcGetPTXSize, Program, size_t *)                                                       \
  X(int, nvrtcGetPTX, Program, char *)

#define NVRTC_POINTER(result, name, ...) result (*name)(__VA_ARGS__);
typedef struct Nvrtc {
  NVRTC_FUNCTIONS(NVRTC_POINTER)
  int version; // 13000 for 13.0
  const char *path;
  const struct Nvrtc *next;
} Nvrtc;
#undef NVRTC_POINTER

tk_status nvrtc_check(const Nvrtc *nvrtc, const CallSite *site, int code, const char *log);

// A checked call: TRY(NVRTC(nvrtc, nvrtcGetPTXSize, program, &size)).
#define NVRTC(nvrtc, function, ...)                                                                \
  nvrtc_check(nvrtc, CALL_SITE(function), (nvrtc)->function(__VA_ARGS__), NULL)

// An NVRTC that compiles for `arch`, unless that is 0, and if `runs_here`, whose code the installed
// driver accepts. It stays loaded for good.
tk_status nvrtc_choose(int arch, bool runs_here, const Nvrtc **nvrtc);

bool nvrtc_is_loaded(void);

// A driver runs the cubins of its own major release and of older ones.
bool driver_accepts(int nvrtc_version);

tk_status nvrtc_add_folder(const char *folder);

// A hash of the settings that decide where NVRTC is found.
uint64_t nvrtc_search_hash(void);

#endif
