// A call's tensors on a GPU.
#ifndef TKC_CLI_GPU_H
#define TKC_CLI_GPU_H

#include "compiler/cli/call.h"

// Stops unless the GPU `device` exists.
tk_device_info describe_gpu(int device);

// The call's arguments, copied to `device`. Outputs start as all ones, which is NaN in a float.
tk_arg *upload_call(const CliCall *call, int device);

// An array for each parameter, of which only those that the kernel writes are filled in.
Array *download_results(const CliCall *call, const tk_arg *uploaded, int device);

void free_uploaded(const CliCall *call, const tk_arg *uploaded, int device);

#endif
