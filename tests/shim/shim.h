// What a test may ask of the fake driver, NVRTC and NVML, which are one library under three names.
#ifndef TKC_SHIM_SHIM_H
#define TKC_SHIM_SHIM_H

#include <stdbool.h>

typedef enum {
  SHIM_DEVICE_MEMORY,
  SHIM_HOST_MEMORY,
  SHIM_MODULE,
  SHIM_STREAM,
  SHIM_EVENT,
  SHIM_PROGRAM,
  SHIM_POOL,
  SHIM_CONTEXT, // one for each retain of a primary context, too
  SHIM_NVML_SESSION,
  SHIM_RESOURCE_KINDS
} ShimResource;

// Makes the `nth` call from now give `code`, once; 0 fails none. With a `function`, only calls
// whose name starts so count. A release that is made to fail still releases.
void shim_fail(const char *function, long nth, int code);

// The name of the call that was last made to fail, or null if none was since shim_fail.
const char *shim_failed_call(void);

// Calls so far, but for those that only describe an error.
long shim_calls(void);

int shim_live(ShimResource kind);

// While `stream` is captured, calls that would spoil a capture fail. Its launches still run at
// once.
void shim_capture(void *stream, bool capturing);

#endif
