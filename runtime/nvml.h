// Clocks and power, from NVML where it is installed.
#ifndef TKC_RUNTIME_NVML_H
#define TKC_RUNTIME_NVML_H

#include "runtime/call.h"

typedef struct {
  unsigned clock_mhz, memory_clock_mhz, milliwatts, milliwatt_limit;
} Sensors;

// Leaves 0 in each reading that it cannot get. The driver is started.
tk_status nvml_read(int device, Sensors *sensors);

#endif
