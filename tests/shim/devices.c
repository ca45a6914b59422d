// The fake driver's devices and contexts, its error names, and NVML's view of the devices.
#include "tests/shim/calls.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { MOST_DEVICES = 8, DEEPEST_STACK = 16 };

typedef struct {
  _Atomic unsigned long long id; // 0 once it has ended
  int device;
  int retains; // of a primary context, each of which holds a token so that it counts as live
  void *tokens[1024];
} Context;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Context primary[MOST_DEVICES];
static _Atomic unsigned long long last_id;
static _Atomic int device_count;

static _Thread_local Context *stack[DEEPEST_STACK];
static _Thread_local int depth;

static Context *current(void) { return depth ? stack[depth - 1] : NULL; }

static int enter_driver(const char *function) {
  PASS_ON(shim_enter(function));
  return device_count ? 0 : NOT_INITIALIZED;
}

static int enter_device(const char *function, int device) {
  PASS_ON(enter_driver(function));
  return device >= 0 && device < device_count ? 0 : INVALID_DEVICE;
}

int shim_enter_context(const char *function) {
  PASS_ON(enter_driver(function));
  return shim_current_context() ? 0 : current() ? CONTEXT_IS_DESTROYED : INVALID_CONTEXT;
}

unsigned long long shim_current_context(void) { return current() ? current()->id : 0; }

int shim_arch(void) { return shim_setting("TKC_SHIM_ARCH", 75); }

int shim_shared_limit(void) {
  int arch = shim_arch();
  return (arch == 90 || arch == 100 ? 227 : arch == 80 ? 163 : arch < 80 ? 64 : 99) << 10;
}

int cuInit(unsigned flags) {
  PASS_ON(shim_enter(__func__));
  int count = shim_setting("TKC_SHIM_DEVICES", 1);
  if (flags || count > MOST_DEVICES) return INVALID_VALUE;
  device_count = count;
  return count ? 0 : NO_DEVICE;
}

int cuDriverGetVersion(int *version) {
  PASS_ON(shim_enter(__func__));
  *version = shim_setting("TKC_SHIM_DRIVER", 13000);
  return 0;
}

static const struct {
  int code;
  const char *name, *description;
} errors[] = {
    {0, "CUDA_SUCCESS", "no error"},
    {INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {NOT_INITIALIZED, "CUDA_ERROR_NOT_INITIALIZED", "initialization error"},
    {4, "CUDA_ERROR_DEINITIALIZED", "driver shutting down"},
    {NO_DEVICE, "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {INVALID_IMAGE, "CUDA_ERROR_INVALID_IMAGE", "device kernel image is invalid"},
    {INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT", "invalid device context"},
    {NO_BINARY_FOR_GPU, "CUDA_ERROR_NO_BINARY_FOR_GPU", "no kernel image for the device"},
    {INVALID_HANDLE, "CUDA_ERROR_INVALID_HANDLE", "invalid resource handle"},
    {NOT_FOUND, "CUDA_ERROR_NOT_FOUND", "named symbol not found"},
    {700, "CUDA_ERROR_ILLEGAL_ADDRESS", "an illegal memory access was encountered"},
    {701, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", "too many resources requested for launch"},
    {CONTEXT_IS_DESTROYED, "CUDA_ERROR_CONTEXT_IS_DESTROYED", "context is destroyed"},
    {NOT_SUPPORTED, "CUDA_ERROR_NOT_SUPPORTED", "operation not supported"},
    {LAUNCH_FAILED, "CUDA_ERROR_LAUNCH_FAILED", "unspecified launch failure"},
    {STREAM_CAPTURE_UNSUPPORTED, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "a stream is capturing"},
    {INVALID_CLUSTER_SIZE, "CUDA_ERROR_INVALID_CLUSTER_SIZE", "invalid cluster size"},
    {999, "CUDA_ERROR_UNKNOWN", "unknown error"},
};

static int describe(int code, bool by_name, const char **text) {
  *text = NULL;
  for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
    if (errors[i].code == code) *text = by_name ? errors[i].name : errors[i].description;
  return *text ? 0 : INVALID_VALUE;
}

int cuGetErrorName(int code, const char **name) { return describe(code, true, name); }
int cuGetErrorString(int code, const char **text) { return describe(code, false, text); }

int cuDeviceGetCount(int *count) {
  PASS_ON(enter_driver(__func__));
  *count = device_count;
  return 0;
}

int cuDeviceGet(int *device, int ordinal) {
  PASS_ON(enter_device(__func__, ordinal));
  *device = ordinal;
  return 0;
}

int cuDeviceGetName(char *name, int room, int device) {
  PASS_ON(enter_device(__func__, device));
  snprintf(name, room, "Host shim %d", device);
  return 0;
}

int cuDeviceGetPCIBusId(char *id, int room, int device) {
  PASS_ON(enter_device(__func__, device));
  snprintf(id, room, "0000:%02x:00.0", device + 1);
  return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  PASS_ON(enter_device(__func__, device));
  switch (attribute) {
  case 13: *value = 1950000; break; // the clock, in kHz; the planner sees an H100's rates
  case 36: *value = 2600000; break; // the memory's clock
  case 16: // the multiprocessors: each device has eight times those of the one before
    *value = shim_setting("TKC_SHIM_MULTIPROCESSORS", 2) << 3 * device;
    break;
  case 37: *value = shim_setting("TKC_SHIM_BUS_BITS", 5120); break; // the memory bus, in bits
  case 38: *value = 1 << 16; break;                                 // the L2 cache, in bytes
  case 75: *value = shim_arch() / 10; break;
  case 76: *value = shim_arch() % 10; break;
  case 97: *value = shim_shared_limit(); break;
  case 115: *value = shim_setting("TKC_SHIM_POOLS", 1); break;
  default: return INVALID_VALUE;
  }
  return 0;
}

int cuDevicePrimaryCtxRetain(Context **context, int device) {
  PASS_ON(enter_device(__func__, device));
  Context *retained = *context = &primary[device];
  pthread_mutex_lock(&lock);
  bool has_room = retained->retains < (int)(sizeof retained->tokens / sizeof(void *));
  if (!retained->id) {
    retained->device = device;
    retained->id = ++last_id;
  }
  if (has_room) retained->tokens[retained->retains++] = shim_acquire(SHIM_CONTEXT, 1);
  pthread_mutex_unlock(&lock);
  return has_room ? 0 : OUT_OF_MEMORY;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
  if (device < 0 || device >= device_count) return INVALID_DEVICE;
  Context *context = &primary[device];
  pthread_mutex_lock(&lock);
  void *token = context->retains ? context->tokens[--context->retains] : NULL;
  if (!context->retains) context->id = 0;
  pthread_mutex_unlock(&lock);
  return shim_release(__func__, SHIM_CONTEXT, token);
}

// The handle stays, and stays current, but serves nothing until it is retained again.
int cuDevicePrimaryCtxReset_v2(int device) {
  PASS_ON(enter_device(__func__, device));
  primary[device].id = 0;
  return 0;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
  PASS_ON(enter_device(__func__, device));
  *flags = 0;
  *active = primary[device].id != 0;
  return 0;
}

static int push(Context *context) {
  if (!context || depth == DEEPEST_STACK) return INVALID_VALUE;
  stack[depth++] = context;
  return 0;
}

int cuCtxCreate_v2(Context **context, unsigned flags, int device) {
  (void)flags;
  PASS_ON(enter_device(__func__, device));
  *context = shim_acquire(SHIM_CONTEXT, sizeof **context);
  **context = (Context){.id = ++last_id, .device = device};
  return push(*context);
}

int cuCtxDestroy_v2(Context *context) {
  if (depth && current() == context) depth--;
  return shim_release(__func__, SHIM_CONTEXT, context);
}

int cuCtxPushCurrent_v2(Context *context) {
  PASS_ON(enter_driver(__func__));
  return push(context);
}

int cuCtxPopCurrent_v2(Context **context) {
  int code = enter_driver(__func__);
  if (!depth) return INVALID_CONTEXT;
  if (context) *context = current();
  depth--;
  return code;
}

int cuCtxSetCurrent(Context *context) {
  PASS_ON(enter_driver(__func__));
  if (depth) depth--;
  return context ? push(context) : 0;
}

int cuCtxGetCurrent(Context **context) {
  PASS_ON(enter_driver(__func__));
  *context = current();
  return 0;
}

int cuCtxGetId(const Context *context, unsigned long long *id) {
  PASS_ON(enter_driver(__func__));
  *id = context ? context->id : shim_current_context();
  return *id ? 0 : context || current() ? CONTEXT_IS_DESTROYED : INVALID_CONTEXT;
}

int cuCtxGetDevice(int *device) {
  PASS_ON(shim_enter_context(__func__));
  *device = current()->device;
  return 0;
}

int cuCtxSynchronize(void) { return shim_enter_uncaptured(__func__); }

static _Thread_local void *nvml_session;

int nvmlInit_v2(void) {
  PASS_ON(shim_enter(__func__));
  nvml_session = shim_acquire(SHIM_NVML_SESSION, 1);
  return 0;
}

int nvmlShutdown(void) { return shim_release(__func__, SHIM_NVML_SESSION, nvml_session); }

const char *nvmlErrorString(int code) { return code ? "Unknown Error" : "Success"; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **device) {
  PASS_ON(shim_enter(__func__));
  *device = primary;
  return strchr(id, ':') ? 0 : 2;
}

static int measure(const char *function, const void *device, unsigned *reading, unsigned value) {
  PASS_ON(shim_enter(function));
  *reading = value;
  return device == primary ? 0 : 2;
}

int nvmlDeviceGetClockInfo(void *device, int clock, unsigned *megahertz) {
  return measure(__func__, device, megahertz, 1000 + 100 * clock);
}

int nvmlDeviceGetPowerUsage(void *device, unsigned *milliwatts) {
  return measure(__func__, device, milliwatts, 50000);
}

int nvmlDeviceGetEnforcedPowerLimit(void *device, unsigned *milliwatts) {
  return measure(__func__, device, milliwatts, 300000);
}
