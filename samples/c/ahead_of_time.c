// Launches kernels that were compiled beforehand. At run time it needs only the driver.
//
//   tkc compile lookup.tk --emit c --arch sm_80,sm_90 -o kernels
//   cc -I. -I/usr/local/cuda/include ahead_of_time.c kernels.c -lcuda -o ahead_of_time
#include "kernels.h"

#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call)                                                                                \
  if ((call) != 0) return fprintf(stderr, "%s failed\n", #call), EXIT_FAILURE

// Pinned memory, which both the host and the GPU can reach.
typedef struct {
  _Alignas(16) float table[4], y[4];
  _Alignas(16) int32_t ids[4];
  int fault;
} Shared;

int main(void) {
  CUdevice device;
  CUcontext context;
  CHECK(cuInit(0));
  CHECK(cuDeviceGet(&device, 0));
  CHECK(cuDevicePrimaryCtxRetain(&context, device));
  CHECK(cuCtxSetCurrent(context));

  kernels_module *module;
  Shared *data;
  CUdeviceptr workspace;
  CHECK(kernels_load(&module));
  CHECK(cuMemHostAlloc((void **)&data, sizeof *data, CU_MEMHOSTALLOC_DEVICEMAP));
  CHECK(cuMemAlloc(&workspace, kernels_workspace_reverse(module, 3)));
  *data = (Shared){.table = {10, 20, 30, 40}, .ids = {3, 0, 1}};

  CHECK(kernels_launch_lookup(module, 0.5F, data->table, data->ids, data->y, 4, 3, NULL,
                              &data->fault, NULL));
  CHECK(kernels_launch_reverse(module, data->y, 3, (void *)workspace, NULL, NULL));
  CHECK(cuCtxSynchronize());
  printf("%g %g %g\n", data->y[0], data->y[1], data->y[2]);

  // With only three entries in the table, id 3 is out of range.
  CHECK(kernels_launch_lookup(module, 1, data->table, data->ids, data->y, 3, 3, NULL, &data->fault,
                              NULL));
  CHECK(cuCtxSynchronize());
  if (data->fault) printf("%s\n", kernels_fault_lookup(module, data->fault));

  CHECK(cuMemFree(workspace));
  CHECK(cuMemFreeHost(data));
  CHECK(kernels_unload(module));
  CHECK(cuDevicePrimaryCtxRelease(device));
  return EXIT_SUCCESS;
}
