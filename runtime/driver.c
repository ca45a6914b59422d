#include "runtime/driver.h"

#include "runtime/base/arena.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

enum { OLDEST_DRIVER = 12000 };

Driver driver;
static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool usable, forked;

static tk_status status_of(int code) {
  switch (code) {
  case 2: return TK_ERROR_OUT_OF_MEMORY;
  case 701:
  case 720:
  case 912: return TK_ERROR_OUT_OF_RESOURCES;
  case 46:
  case 100:
  case 101: return TK_ERROR_NO_DEVICE;
  case 34: // the stub library
  case 35:
  case 222:
  case 803:
  case 804: return TK_ERROR_LIBRARY;
  case CUDA_ERROR_DEINITIALIZED:
  case 214:
  case 220:
  case 226:
  case 700:
  case 702:
  case 709:
  case 710:
  case 714 ... 719:
  case 721:
  case 810:
  case 911: return TK_ERROR_DEVICE_LOST;
  default: return TK_ERROR_DRIVER;
  }
}

tk_status driver_failed(const CallSite *site, int code) {
  const char *name = NULL, *description = NULL;
  driver.cuGetErrorName(code, &name);
  driver.cuGetErrorString(code, &description);
  return call_failed(site, status_of(code), code, name, description);
}

tk_status driver_released(tk_status status, const CallSite *site, int code) {
  return status != TK_OK || !code || code == CUDA_ERROR_DEINITIALIZED ? status
                                                                      : driver_failed(site, code);
}

static void note_fork(void) {
  forked = true;
  usable = false;
}

static tk_status load(void) {
#define DRIVER_SYMBOL(name, suffix, ...) #name suffix,
  static const char *const symbols[] = {DRIVER_FUNCTIONS(DRIVER_SYMBOL)};
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library)
    return fail(TK_ERROR_LIBRARY, "no NVIDIA driver was found on the loader's path: %s", dlerror());
  return find_functions(library, "libcuda.so.1, which must be of CUDA 12.0 or later,", symbols,
                        COUNT_OF(symbols), &driver);
}

static tk_status start(void) {
  TRY(load());
  tk_status status = CU(cuInit, 0);
  if (status != TK_OK && failed_call_code() == CUDA_ERROR_NOT_INITIALIZED)
    return fail(status, "%s; was this process forked after CUDA started?", failure_message());
  TRY(status);
  TRY(CU(cuDriverGetVersion, &driver.version));
  if (driver.version < OLDEST_DRIVER)
    return fail(TK_ERROR_LIBRARY,
                "libcuda.so.1 is too old: it is of CUDA %d.%d, and tkc needs 12.0",
                driver.version / 1000, driver.version % 1000 / 10);
  TRY(CU(cuDeviceGetCount, &driver.device_count));
  if (!driver.device_count) return fail(TK_ERROR_NO_DEVICE, "the NVIDIA driver finds no GPU");
  driver.synchronous = switched_on("TKC_SYNC");
  if (pthread_atfork(NULL, NULL, note_fork)) return out_of_host_memory();
  usable = true;
  return TK_OK;
}

tk_status driver_start(void) {
  if (usable) return TK_OK;
  if (forked)
    return fail(TK_ERROR_NO_DEVICE, "this process was forked after CUDA started, so it cannot use "
                                    "a GPU: fork before the first launch, or exec a new program");
  pthread_mutex_lock(&starting);
  tk_status status = usable ? TK_OK : start();
  pthread_mutex_unlock(&starting);
  return status;
}

bool driver_is_usable(void) { return usable; }

int driver_version(void) {
  if (usable) return driver.version;
  int version = 0;
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  int (*ask)(int *) = library ? dlsym(library, "cuDriverGetVersion") : NULL;
  return ask && !ask(&version) ? version : 0;
}
