// Which CUDA context work goes to, and what is kept for each.
#ifndef TKC_RUNTIME_CONTEXT_H
#define TKC_RUNTIME_CONTEXT_H

#include "runtime/driver.h"
#include "runtime/gpu.h"

#include <pthread.h>

// Needs no context.
tk_status gpu_describe(int device, Gpu *gpu);

// One is made for each context that tkc meets, and lasts as long as the process.
typedef struct Context {
  struct Context *next;
  CUcontext handle;
  unsigned long long id; // a handle may be used again by a later context, but an id never is
  int device;
  Gpu gpu;
  int has_pools; // some virtual GPUs lack them
  _Atomic(CUmemoryPool) pool;
} Context;

// A stretch of code in which `context` is current.
typedef struct {
  Context *context;
  bool pushed;
} ContextScope;

// Enters the thread's current context if it is on `device`, and else the device's primary one.
tk_status scope_enter(int device, ContextScope *scope);

// Whether a context has ended, as the primary one does when its device is reset.
bool context_is_gone(const Context *context);

// Enters a context that was met before. It is TK_ERROR_DEVICE_LOST if that is gone.
tk_status scope_reenter(Context *context, ContextScope *scope);

// Puts the caller's context back, after work that ended with `status`.
tk_status scope_leave(const ContextScope *scope, tk_status status);

// Runs `work`, whose calls would otherwise spoil a graph that this or another thread is capturing.
tk_status outside_capture(tk_status (*work)(void *argument), void *argument);

// Runs `release` in `context` and outside capture, unless the context has gone, and all with it.
// It is for destructors, which have no one to tell of a failure and must not hide an earlier one.
void release_in(Context *context, int (*release)(void *argument), void *argument);

// The pool that scratch comes from. The context is current, and has pools.
tk_status context_pool(Context *context, CUmemoryPool *pool);

#endif
