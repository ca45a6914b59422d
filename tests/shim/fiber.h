// Coroutines that switch with no system call. Only one OS thread may use them at a time.
#ifndef TKC_SHIM_FIBER_H
#define TKC_SHIM_FIBER_H

#include <stdbool.h>

typedef struct Fiber Fiber;

// The first resume calls `work`. A fiber that is dropped before its end keeps its stack for good.
Fiber *fiber_create(void (*work)(void));

// Runs `fiber` until it pauses, which gives true, or ends, which frees it.
bool fiber_resume(Fiber *fiber);

void fiber_pause(void);

#endif
