// A cubin that is loaded in a context.
#ifndef TKC_RUNTIME_MODULE_H
#define TKC_RUNTIME_MODULE_H

#include "runtime/context.h"

#include <stdatomic.h>

typedef struct {
  Context *context;
  CUmodule handle;
  atomic_bool captured; // a graph may hold its code, so it is never unloaded
} Module;

// `context` is current. Unload the module even if this fails.
tk_status module_load(Module *module, Context *context, const void *cubin);
void module_unload(Module *module);

// Call it before a launch: it says whether `stream` is being captured in a graph.
tk_status module_meet_stream(Module *module, CUstream stream, bool *capturing);

// Call it after one: under TKC_SYNC it waits, so that a fault names the function that caused it.
tk_status launch_settle(tk_status launched, const char *function, CUstream stream, bool capturing);

#endif
