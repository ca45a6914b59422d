#include "runtime/nvml.h"

#include "runtime/base/arena.h"
#include "runtime/driver.h"

#include <dlfcn.h>

enum { NVML_CLOCK_SM = 1, NVML_CLOCK_MEM = 2, NVML_NOT_SUPPORTED = 3 };

#define NVML_FUNCTIONS(X)                                                                          \
  X(int, nvmlInit_v2, void)                                                                        \
  X(int, nvmlShutdown, void)                                                                       \
  X(const char *, nvmlErrorString, int)                                                            \
  X(int, nvmlDeviceGetHandleByPciBusId_v2, const char *, void **)                                  \
  X(int, nvmlDeviceGetClockInfo, void *, int, unsigned *)                                          \
  X(int, nvmlDeviceGetPowerUsage, void *, unsigned *)                                              \
  X(int, nvmlDeviceGetEnforcedPowerLimit, void *, unsigned *)

#define NVML_POINTER(result, name, ...) result (*name)(__VA_ARGS__);
#define NVML_SYMBOL(result, name, ...) #name,
#define NVML(function, ...) check(nvml, CALL_SITE(function), nvml->function(__VA_ARGS__))

typedef struct {
  NVML_FUNCTIONS(NVML_POINTER)
} Nvml;

// Many GPUs lack one sensor or another.
static tk_status check(const Nvml *nvml, const CallSite *site, int code) {
  if (!code || code == NVML_NOT_SUPPORTED) return TK_OK;
  return call_failed(site, TK_ERROR_DRIVER, code, "an NVML error", nvml->nvmlErrorString(code));
}

// NVML numbers GPUs in its own way, so the bus says which is meant.
static tk_status read_sensors(const Nvml *nvml, int device, Sensors *sensors) {
  char bus[32];
  void *gpu = NULL;
  TRY(CU(cuDeviceGetPCIBusId, bus, sizeof bus, device));
  TRY(NVML(nvmlDeviceGetHandleByPciBusId_v2, bus, &gpu));
  TRY(NVML(nvmlDeviceGetClockInfo, gpu, NVML_CLOCK_SM, &sensors->clock_mhz));
  TRY(NVML(nvmlDeviceGetClockInfo, gpu, NVML_CLOCK_MEM, &sensors->memory_clock_mhz));
  TRY(NVML(nvmlDeviceGetPowerUsage, gpu, &sensors->milliwatts));
  return NVML(nvmlDeviceGetEnforcedPowerLimit, gpu, &sensors->milliwatt_limit);
}

tk_status nvml_read(int device, Sensors *sensors) {
  static const char path[] = "libnvidia-ml.so.1";
  static const char *const symbols[] = {NVML_FUNCTIONS(NVML_SYMBOL)};
  Nvml functions, *nvml = &functions;
  *sensors = (Sensors){0};
  void *library = dlopen(path, RTLD_NOW);
  if (!library) return fail(TK_ERROR_LIBRARY, "NVML is not on the loader's path: %s", dlerror());
  TRY(find_functions(library, path, symbols, COUNT_OF(symbols), nvml));
  TRY(NVML(nvmlInit_v2));
  tk_status status = read_sensors(nvml, device, sensors);
  int code = nvml->nvmlShutdown();
  return status != TK_OK ? status : check(nvml, CALL_SITE(nvmlShutdown), code);
}
