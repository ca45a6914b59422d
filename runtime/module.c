#include "runtime/module.h"

typedef struct {
  Module *module;
  const void *cubin;
} ModuleLoading;

static tk_status load(void *argument) {
  ModuleLoading *loading = argument;
  CUmodule handle;
  TRY(CU(cuModuleLoadData, &handle, loading->cubin));
  loading->module->handle = handle;
  return TK_OK;
}

tk_status module_load(Module *module, Context *context, const void *cubin) {
  module->context = context;
  return outside_capture(load, &(ModuleLoading){module, cubin});
}

static int unload(void *handle) { return driver.cuModuleUnload(handle); }

void module_unload(Module *module) {
  if (module->handle && !module->captured) release_in(module->context, unload, module->handle);
  module->handle = NULL;
}

tk_status module_meet_stream(Module *module, CUstream stream, bool *capturing) {
  int capture = 0;
  if (stream) TRY(CU(cuStreamIsCapturing, stream, &capture)); // the default one never is
  if (capture) module->captured = true;
  *capturing = capture;
  return TK_OK;
}

tk_status launch_settle(tk_status launched, const char *function, CUstream stream, bool capturing) {
  tk_status status = launched;
  if (status == TK_OK && driver.synchronous && !capturing) status = CU(cuStreamSynchronize, stream);
  return status == TK_OK ? TK_OK : fail(status, "launching %s: %s", function, failure_message());
}
