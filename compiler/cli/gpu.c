#include "compiler/cli/gpu.h"

#include "compiler/cli/report.h"

tk_device_info describe_gpu(int device) {
  int count;
  require(tk_device_count(&count));
  if (device >= count)
    stop(EXIT_ENVIRONMENT, "there is no GPU cuda:%d; this machine has %d", device, count);
  tk_device_info info = {.struct_size = sizeof info};
  require(tk_device_describe(device, &info));
  return info;
}

tk_arg *upload_call(const CliCall *call, int device) {
  tk_arg *args = allocate((size_t)call->arg_count, sizeof *args);
  for (int i = 0; i < call->arg_count; i++) {
    args[i] = call->args[i];
    if (args[i].kind != TK_ARG_TENSOR) continue;
    const Array *array = &call->arrays[i];
    size_t bytes = array_bytes(array);
    void *memory;
    require(tk_device_alloc(device, bytes, &memory));
    args[i] = array_arg(array, memory, (DLDevice){kDLCUDA, device});
    require(call_parameter(call, i)->role == TK_OUTPUT
                ? tk_device_fill(device, memory, 0xff, bytes, NULL)
                : tk_copy_to_device(device, memory, array->data, bytes, NULL));
  }
  return args;
}

Array *download_results(const CliCall *call, const tk_arg *uploaded, int device) {
  Array *results = allocate((size_t)call->parameter_count, sizeof *results);
  for (int i = 0; i < call->parameter_count; i++) {
    if (!call_writes(call, i)) continue;
    results[i] = array_create(call->arrays[i].shape);
    require(tk_copy_to_host(device, results[i].data, uploaded[i].as.tensor->data,
                            array_bytes(&results[i]), NULL));
  }
  return results;
}

void free_uploaded(const CliCall *call, const tk_arg *uploaded, int device) {
  for (int i = 0; i < call->parameter_count; i++)
    if (uploaded[i].kind == TK_ARG_TENSOR)
      require(tk_device_free(device, uploaded[i].as.tensor->data));
}
