#include "runtime/context.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { MAX_DEVICES = 256 };

// The pool keeps this much between launches. Memory that it gives back is slow to get again.
static const uint64_t kept_scratch_bytes = UINT64_C(1) << 30;

// Readers take no lock: the list only grows, at its head.
static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(Context *) contexts;
static _Atomic(CUcontext) primaries[MAX_DEVICES];

static tk_status check_device(int device) {
  TRY(driver_start());
  if (device >= 0 && device < driver.device_count && device < MAX_DEVICES) return TK_OK;
  return fail(TK_ERROR_NO_DEVICE, "there is no GPU %d: this machine has %d, numbered from 0",
              device, driver.device_count);
}

tk_status gpu_describe(int device, Gpu *gpu) {
  int major, minor;
  TRY(check_device(device));
  TRY(CU(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
  TRY(CU(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
  gpu->arch = 10 * major + minor;
  TRY(CU(cuDeviceGetAttribute, &gpu->multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
         device));
  TRY(CU(cuDeviceGetAttribute, &gpu->l2_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, device));
  TRY(CU(cuDeviceGetAttribute, &gpu->memory_bus_bits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH,
         device));
  TRY(CU(cuDeviceGetAttribute, &gpu->kilohertz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE, device));
  TRY(CU(cuDeviceGetAttribute, &gpu->memory_kilohertz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
         device));
  return CU(cuDeviceGetAttribute, &gpu->shared_bytes,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device);
}

static Context *find_context(unsigned long long id) {
  Context *context = contexts;
  while (context && context->id != id) context = context->next;
  return context;
}

static tk_status add_context(CUcontext handle, unsigned long long id, Context **context) {
  if ((*context = find_context(id))) return TK_OK;
  Context made = {.next = contexts, .handle = handle, .id = id};
  TRY(CU(cuCtxGetDevice, &made.device));
  TRY(gpu_describe(made.device, &made.gpu));
  TRY(CU(cuDeviceGetAttribute, &made.has_pools, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
         made.device));
  if (!(*context = malloc(sizeof made))) return out_of_host_memory();
  **context = made;
  contexts = *context;
  return TK_OK;
}

static bool means_gone(int code) {
  return code == CUDA_ERROR_CONTEXT_IS_DESTROYED || code == CUDA_ERROR_INVALID_CONTEXT;
}

// `handle` is current. It gives null if that has ended.
static tk_status identify(CUcontext handle, Context **context) {
  unsigned long long id;
  *context = NULL;
  int code = driver.cuCtxGetId(handle, &id);
  if (code) return means_gone(code) ? TK_OK : driver_failed(CALL_SITE(cuCtxGetId), code);
  if ((*context = find_context(id))) return TK_OK;
  pthread_mutex_lock(&adding);
  tk_status status = add_context(handle, id, context);
  pthread_mutex_unlock(&adding);
  return status;
}

// The scope has no context if `handle` has ended.
static tk_status try_to_enter(CUcontext handle, ContextScope *scope) {
  *scope = (ContextScope){0};
  int code = driver.cuCtxPushCurrent(handle);
  if (code) return means_gone(code) ? TK_OK : driver_failed(CALL_SITE(cuCtxPushCurrent), code);
  scope->pushed = true;
  tk_status status = identify(handle, &scope->context);
  return scope->context ? status : scope_leave(scope, status);
}

// A primary context is retained for good, as the CUDA runtime does, and again after each reset.
static tk_status enter_primary(int device, ContextScope *scope) {
  CUcontext handle = primaries[device];
  if (handle) {
    TRY(try_to_enter(handle, scope));
    if (scope->context) return TK_OK;
  }
  TRY(CU(cuDevicePrimaryCtxRetain, &handle, device));
  primaries[device] = handle;
  TRY(try_to_enter(handle, scope));
  return scope->context ? TK_OK : fail(TK_ERROR_DEVICE_LOST, "GPU %d is being reset", device);
}

tk_status scope_enter(int device, ContextScope *scope) {
  CUcontext current;
  *scope = (ContextScope){0};
  TRY(check_device(device));
  TRY(CU(cuCtxGetCurrent, &current));
  if (current) TRY(identify(current, &scope->context));
  return scope->context && scope->context->device == device ? TK_OK : enter_primary(device, scope);
}

static tk_status check_presence(const Context *context, bool *gone) {
  unsigned long long id;
  int code = driver.cuCtxGetId(context->handle, &id);
  *gone = code ? means_gone(code) : id != context->id;
  return code && !*gone ? driver_failed(CALL_SITE(cuCtxGetId), code) : TK_OK;
}

bool context_is_gone(const Context *context) {
  bool gone;
  return check_presence(context, &gone) == TK_OK && gone;
}

tk_status scope_reenter(Context *context, ContextScope *scope) {
  CUcontext current;
  bool gone;
  *scope = (ContextScope){.context = context};
  TRY(driver_start());
  TRY(check_presence(context, &gone));
  if (gone)
    return fail(TK_ERROR_DEVICE_LOST, "GPU %d was reset after this handle was made: make it again",
                context->device);
  TRY(CU(cuCtxGetCurrent, &current));
  if (current == context->handle) return TK_OK;
  TRY(CU(cuCtxPushCurrent, context->handle));
  scope->pushed = true;
  return TK_OK;
}

tk_status scope_leave(const ContextScope *scope, tk_status status) {
  CUcontext popped;
  return scope->pushed ? CU_AFTER(status, cuCtxPopCurrent, &popped) : status;
}

tk_status outside_capture(tk_status (*work)(void *argument), void *argument) {
  int mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  TRY(CU(cuThreadExchangeStreamCaptureMode, &mode));
  tk_status status = work(argument);
  return CU_AFTER(status, cuThreadExchangeStreamCaptureMode, &mode);
}

void release_in(Context *context, int (*release)(void *argument), void *argument) {
  unsigned long long id;
  CUcontext popped;
  int mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (!driver_is_usable() || driver.cuCtxGetId(context->handle, &id) || id != context->id ||
      driver.cuCtxPushCurrent(context->handle))
    return;
  bool relaxed = !driver.cuThreadExchangeStreamCaptureMode(&mode);
  release(argument);
  if (relaxed) driver.cuThreadExchangeStreamCaptureMode(&mode);
  driver.cuCtxPopCurrent(&popped);
}

static tk_status make_pool(void *argument) {
  Context *context = argument;
  CUmemoryPool pool, none = NULL;
  CUmemPoolProps properties = {.allocation_type = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .location_type = CU_MEM_LOCATION_TYPE_DEVICE,
                               .device = context->device};
  TRY(CU(cuMemPoolCreate, &pool, &properties));
  uint64_t kept = kept_scratch_bytes;
  tk_status status = CU(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept);
  if (status == TK_OK && atomic_compare_exchange_strong(&context->pool, &none, pool)) return TK_OK;
  return CU_AFTER(status, cuMemPoolDestroy, pool);
}

tk_status context_pool(Context *context, CUmemoryPool *pool) {
  if (!context->pool) TRY(outside_capture(make_pool, context));
  *pool = context->pool;
  return TK_OK;
}
