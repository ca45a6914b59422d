// Devices, their memory, streams and timers.
#include "compiler/api/program.h"
#include "runtime/faults.h"
#include "runtime/nvml.h"

#include <stdlib.h>

// The status of `work`, which is evaluated with the context of `device` current.
#define ON_DEVICE(device, work)                                                                    \
  __extension__({                                                                                  \
    ContextScope scope;                                                                            \
    tk_status entered = scope_enter(device, &scope);                                               \
    entered == TK_OK ? scope_leave(&scope, work) : entered;                                        \
  })

tk_status tk_device_count(int *count) {
  REQUIRE(count);
  *count = 0;
  TRY(driver_start());
  *count = driver.device_count;
  return TK_OK;
}

tk_status tk_driver_version(int *version) {
  REQUIRE(version);
  TRY(driver_start());
  *version = driver.version;
  return TK_OK;
}

tk_status tk_device_describe(int device, tk_device_info *info) {
  Gpu gpu;
  Sensors sensors;
  REQUIRE(info);
  TRY(gpu_describe(device, &gpu));
  tk_device_info ours = {.arch = gpu.arch,
                         .multiprocessors = gpu.multiprocessors,
                         .shared_bytes = gpu.shared_bytes,
                         .l2_bytes = gpu.l2_bytes,
                         .memory_bus_bits = gpu.memory_bus_bits,
                         .peak_clock_mhz = gpu.kilohertz / 1000,
                         .peak_memory_clock_mhz = gpu.memory_kilohertz / 1000};
  TRY(CU(cuDeviceGetName, ours.name, sizeof ours.name, device));
  TRY(CU(cuDeviceTotalMem, &ours.memory_bytes, device));
  if (nvml_read(device, &sensors) == TK_OK) {
    ours.clock_mhz = sensors.clock_mhz;
    ours.memory_clock_mhz = sensors.memory_clock_mhz;
    ours.power_watts = (sensors.milliwatts + 500) / 1000;
    ours.power_limit_watts = (sensors.milliwatt_limit + 500) / 1000;
  }
  return write_struct(info, &ours, sizeof ours, "tk_device_info");
}

// ---- Memory ----

tk_status tk_device_alloc(int device, size_t bytes, void **memory) {
  void *made = NULL;
  REQUIRE(memory);
  tk_status status = ON_DEVICE(device, bytes ? CU(cuMemAlloc, &made, bytes) : TK_OK);
  if (status != TK_OK && made) CU_AFTER(status, cuMemFree, made);
  *memory = status == TK_OK ? made : NULL;
  return status;
}

// A driver that is shutting down has taken everything back already.
static bool is_shutting_down(void) {
  CUcontext current;
  return driver_is_usable() && driver.cuCtxGetCurrent(&current) == CUDA_ERROR_DEINITIALIZED;
}

tk_status tk_device_free(int device, void *memory) {
  if (!memory || is_shutting_down()) return TK_OK;
  return ON_DEVICE(device, CU_AFTER(TK_OK, cuMemFree, memory));
}

static tk_status then_wait(tk_status status, int device, tk_stream stream) {
  TRY(status);
  TRY(CU(cuStreamSynchronize, stream));
  return faults_after_wait(device, &stream);
}

tk_status tk_copy_to_device(int device, void *to, const void *from, size_t bytes,
                            tk_stream stream) {
  if (!bytes) return TK_OK;
  return ON_DEVICE(device,
                   then_wait(CU(cuMemcpyHtoDAsync, to, from, bytes, stream), device, stream));
}

tk_status tk_copy_to_host(int device, void *to, const void *from, size_t bytes, tk_stream stream) {
  if (!bytes) return TK_OK;
  return ON_DEVICE(device,
                   then_wait(CU(cuMemcpyDtoHAsync, to, from, bytes, stream), device, stream));
}

tk_status tk_copy_on_device(int device, void *to, const void *from, size_t bytes,
                            tk_stream stream) {
  if (!bytes) return TK_OK;
  TRY(faults_before_work(device, stream));
  return ON_DEVICE(device, CU(cuMemcpyDtoDAsync, to, from, bytes, stream));
}

tk_status tk_device_fill(int device, void *to, unsigned char byte, size_t bytes, tk_stream stream) {
  if (!bytes) return TK_OK;
  TRY(faults_before_work(device, stream));
  return ON_DEVICE(device, CU(cuMemsetD8Async, to, byte, bytes, stream));
}

// ---- Streams ----

tk_status tk_stream_create(int device, tk_stream *stream) {
  CUstream made = NULL;
  REQUIRE(stream);
  tk_status status = ON_DEVICE(device, CU(cuStreamCreate, &made, CU_STREAM_NON_BLOCKING));
  if (status != TK_OK && made) CU_AFTER(status, cuStreamDestroy, made);
  *stream = status == TK_OK ? made : NULL;
  return status;
}

tk_status tk_stream_destroy(int device, tk_stream stream) {
  if (!stream || is_shutting_down()) return TK_OK;
  if (driver_is_usable()) faults_forget_stream(device, stream);
  return ON_DEVICE(device, CU_AFTER(TK_OK, cuStreamDestroy, stream));
}

// ---- Timers ----

struct tk_timer {
  Context *context;
  CUevent start, stop;
  _Atomic(CUstream) stream; // of `stop`
};

static tk_status make_events(tk_timer *timer, Context *context) {
  timer->context = context;
  TRY(CU(cuEventCreate, &timer->start, 0));
  return CU(cuEventCreate, &timer->stop, 0);
}

static int destroy_events(void *argument) {
  tk_timer *timer = argument;
  if (timer->stop) driver.cuEventDestroy(timer->stop);
  return driver.cuEventDestroy(timer->start);
}

tk_status tk_timer_create(int device, tk_timer **timer) {
  REQUIRE(timer);
  if (!(*timer = calloc(1, sizeof **timer))) return out_of_host_memory();
  tk_status status = ON_DEVICE(device, make_events(*timer, scope.context));
  if (status != TK_OK) {
    tk_timer_destroy(*timer);
    *timer = NULL;
  }
  return status;
}

static tk_status record(tk_timer *timer, CUevent event, tk_stream stream) {
  ContextScope scope;
  TRY(scope_reenter(timer->context, &scope));
  return scope_leave(&scope, CU(cuEventRecord, event, stream));
}

tk_status tk_timer_start(tk_timer *timer, tk_stream stream) {
  REQUIRE(timer);
  return record(timer, timer->start, stream);
}

tk_status tk_timer_stop(tk_timer *timer, tk_stream stream) {
  REQUIRE(timer);
  timer->stream = stream;
  return record(timer, timer->stop, stream);
}

tk_status tk_timer_seconds(tk_timer *timer, double *seconds) {
  ContextScope scope;
  float milliseconds = 0;
  REQUIRE(timer);
  REQUIRE(seconds);
  TRY(scope_reenter(timer->context, &scope));
  tk_status status = CU(cuEventSynchronize, timer->stop);
  if (status == TK_OK) status = CU(cuEventElapsedTime, &milliseconds, timer->start, timer->stop);
  *seconds = milliseconds / 1e3;
  TRY(scope_leave(&scope, status));
  return faults_after_wait(timer->context->device, &(CUstream){timer->stream});
}

void tk_timer_destroy(tk_timer *timer) {
  if (timer && timer->start) release_in(timer->context, destroy_events, timer);
  free(timer);
}
