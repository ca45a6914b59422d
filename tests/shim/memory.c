// The fake driver's memory, streams and events. All work is done at once, on the caller's thread.
#include "tests/shim/calls.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { CAPTURE_MODE_RELAXED = 2, LAST_BUILT_IN_STREAM = 2 };

static void *_Atomic captured_stream;
static _Thread_local int capture_mode;

static size_t total_memory(void) { return (size_t)shim_setting("TKC_SHIM_MEGABYTES", 4096) << 20; }

void shim_capture(void *stream, bool capturing) { captured_stream = capturing ? stream : NULL; }

static bool is_captured(const void *stream) { return stream && stream == captured_stream; }

int shim_enter_uncaptured(const char *function) {
  PASS_ON(shim_enter_context(function));
  return captured_stream && capture_mode != CAPTURE_MODE_RELAXED ? STREAM_CAPTURE_UNSUPPORTED : 0;
}

// A stream of the test's own invention is accepted while it is captured.
int shim_enter_stream(const char *function, const void *stream) {
  bool built_in = (uintptr_t)stream <= LAST_BUILT_IN_STREAM;
  PASS_ON(built_in ? shim_enter_context(function) : shim_enter(function));
  return built_in || is_captured(stream) || shim_holds(SHIM_STREAM, stream) ? 0 : INVALID_HANDLE;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device) {
  (void)device;
  PASS_ON(shim_enter(__func__));
  *bytes = total_memory();
  return 0;
}

static int allocate(ShimResource kind, void **memory, size_t bytes) {
  if (!bytes) return INVALID_VALUE;
  if (bytes > total_memory()) return OUT_OF_MEMORY;
  *memory = shim_acquire(kind, bytes);
  shim_poison(*memory, bytes);
  return 0;
}

int cuMemAlloc_v2(void **memory, size_t bytes) {
  PASS_ON(shim_enter_uncaptured(__func__));
  return allocate(SHIM_DEVICE_MEMORY, memory, bytes);
}

int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
  (void)flags;
  PASS_ON(shim_enter_uncaptured(__func__));
  return allocate(SHIM_HOST_MEMORY, memory, bytes);
}

int cuMemHostRegister_v2(void *memory, size_t bytes, unsigned flags) {
  (void)flags;
  PASS_ON(shim_enter_uncaptured(__func__));
  return memory && bytes ? 0 : INVALID_VALUE;
}

int cuMemHostUnregister(void *memory) { return memory ? shim_enter(__func__) : INVALID_VALUE; }

int cuMemHostGetDevicePointer_v2(void **device, void *host, unsigned flags) {
  PASS_ON(shim_enter_context(__func__));
  *device = host;
  return flags ? INVALID_VALUE : 0;
}

int cuMemAllocAsync(void **memory, size_t bytes, void *stream) {
  PASS_ON(shim_enter_stream(__func__, stream));
  return allocate(SHIM_DEVICE_MEMORY, memory, bytes);
}

int cuMemAllocFromPoolAsync(void **memory, size_t bytes, void *pool, void *stream) {
  PASS_ON(shim_enter_stream(__func__, stream));
  return shim_holds(SHIM_POOL, pool) ? allocate(SHIM_DEVICE_MEMORY, memory, bytes) : INVALID_HANDLE;
}

int cuMemFree_v2(void *memory) { return shim_release(__func__, SHIM_DEVICE_MEMORY, memory); }
int cuMemFreeHost(void *memory) { return shim_release(__func__, SHIM_HOST_MEMORY, memory); }

int cuMemFreeAsync(void *memory, void *stream) {
  (void)stream;
  return shim_release(__func__, SHIM_DEVICE_MEMORY, memory);
}

int cuMemPoolCreate(void **pool, const void *properties) {
  PASS_ON(shim_enter(__func__));
  if (!properties) return INVALID_VALUE;
  if (!shim_setting("TKC_SHIM_POOLS", 1)) return NOT_SUPPORTED;
  *pool = shim_acquire(SHIM_POOL, 1);
  return 0;
}

int cuMemPoolSetAttribute(void *pool, int attribute, const void *value) {
  PASS_ON(shim_enter(__func__));
  return shim_holds(SHIM_POOL, pool) && attribute > 0 && value ? 0 : INVALID_VALUE;
}

int cuMemPoolDestroy(void *pool) { return shim_release(__func__, SHIM_POOL, pool); }

static int copy(const char *function, void *to, const void *from, size_t bytes, void *stream) {
  PASS_ON(shim_enter_stream(function, stream));
  if (bytes) memcpy(to, from, bytes);
  return 0;
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
  return copy(__func__, to, from, bytes, stream);
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
  return copy(__func__, to, from, bytes, stream);
}

int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
  return copy(__func__, to, from, bytes, stream);
}

int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes) {
  return copy(__func__, to, from, bytes, NULL);
}

int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes) {
  return copy(__func__, to, from, bytes, NULL);
}

int cuMemsetD8Async(void *memory, unsigned char value, size_t bytes, void *stream) {
  PASS_ON(shim_enter_stream(__func__, stream));
  if (bytes) memset(memory, value, bytes);
  return 0;
}

int cuStreamCreate(void **stream, unsigned flags) {
  (void)flags;
  PASS_ON(shim_enter_context(__func__));
  *stream = shim_acquire(SHIM_STREAM, 1);
  return 0;
}

int cuStreamDestroy_v2(void *stream) { return shim_release(__func__, SHIM_STREAM, stream); }

static int wait_for(const char *function, void *stream) {
  PASS_ON(shim_enter_stream(function, stream));
  return is_captured(stream) ? STREAM_CAPTURE_UNSUPPORTED : 0;
}

int cuStreamSynchronize(void *stream) { return wait_for(__func__, stream); }
int cuStreamQuery(void *stream) { return wait_for(__func__, stream); }

int cuStreamIsCapturing(void *stream, int *status) {
  PASS_ON(shim_enter_stream(__func__, stream));
  *status = is_captured(stream);
  return 0;
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
  PASS_ON(shim_enter(__func__));
  int previous = capture_mode;
  capture_mode = *mode;
  *mode = previous;
  return 0;
}

int cuEventCreate(struct timespec **event, unsigned flags) {
  (void)flags;
  PASS_ON(shim_enter_context(__func__));
  *event = shim_acquire(SHIM_EVENT, sizeof **event);
  return 0;
}

int cuEventDestroy_v2(void *event) { return shim_release(__func__, SHIM_EVENT, event); }

int cuEventRecord(struct timespec *event, void *stream) {
  PASS_ON(shim_enter_stream(__func__, stream));
  return shim_holds(SHIM_EVENT, event) ? clock_gettime(CLOCK_MONOTONIC, event) : INVALID_HANDLE;
}

int cuEventSynchronize(void *event) {
  PASS_ON(shim_enter(__func__));
  return shim_holds(SHIM_EVENT, event) ? 0 : INVALID_HANDLE;
}

int cuEventElapsedTime(float *milliseconds, const struct timespec *start,
                       const struct timespec *end) {
  PASS_ON(shim_enter(__func__));
  if (!shim_holds(SHIM_EVENT, start) || !shim_holds(SHIM_EVENT, end)) return INVALID_HANDLE;
  *milliseconds = (end->tv_sec - start->tv_sec) * 1e3F + (end->tv_nsec - start->tv_nsec) / 1e6F;
  // A scripted clock, so that a test decides which of the tuner's candidates wins.
  static _Atomic int timings;
  const char *gain = getenv("TKC_SHIM_CLOCK_GAIN");
  if (gain) *milliseconds = 1000 - strtof(gain, NULL) * (float)timings++;
  return 0;
}
