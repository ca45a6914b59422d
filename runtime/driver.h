// The CUDA driver, loaded on first use. These declarations follow cuda.h, which the build does
// without. Addresses on the device are plain pointers, and a CUdevice is the device's number.
#ifndef TKC_RUNTIME_DRIVER_H
#define TKC_RUNTIME_DRIVER_H

#include "runtime/call.h"

#include <stdint.h>

typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUmemPoolHandle_st *CUmemoryPool;

typedef struct {
  int allocation_type, handle_types, location_type, device;
  unsigned char zeros[72];
} CUmemPoolProps;

typedef struct {
  _Alignas(128) uint64_t opaque[16];
} CUtensorMap;

typedef struct {
  int id;
  _Alignas(8) unsigned value[16];
} CUlaunchAttribute;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  CUstream stream;
  CUlaunchAttribute *attributes;
  unsigned attribute_count;
} CUlaunchConfig;

enum {
  CUDA_ERROR_NOT_INITIALIZED = 3,
  CUDA_ERROR_DEINITIALIZED = 4, // the driver is shutting down
  CUDA_ERROR_INVALID_CONTEXT = 201,
  CUDA_ERROR_NOT_FOUND = 500,
  CUDA_ERROR_NOT_READY = 600,
  CUDA_ERROR_CONTEXT_IS_DESTROYED = 709,
  CUDA_ERROR_INVALID_CLUSTER_SIZE = 912,
  CU_DEVICE_ATTRIBUTE_CLOCK_RATE = 13,
  CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
  CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE = 36,
  CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH = 37,
  CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
  CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
  CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115,
  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
  CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4,
  CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
  CU_MEM_ALLOCATION_TYPE_PINNED = 1,
  CU_MEM_LOCATION_TYPE_DEVICE = 1,
  CU_MEMHOSTREGISTER_DEVICEMAP = 2,
  CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4,
  CU_STREAM_CAPTURE_MODE_RELAXED = 2,
  CU_STREAM_NON_BLOCKING = 1,
};

// X(name, the suffix of its current version, parameters)
#define DRIVER_FUNCTIONS(X)                                                                        \
  X(cuInit, "", unsigned)                                                                          \
  X(cuDriverGetVersion, "", int *)                                                                 \
  X(cuGetErrorName, "", int, const char **)                                                        \
  X(cuGetErrorString, "", int, const char **)                                                      \
  X(cuDeviceGetCount, "", int *)                                                                   \
  X(cuDeviceGetName, "", char *, int, int)                                                         \
  X(cuDeviceGetAttribute, "", int *, int, int)                                                     \
  X(cuDeviceTotalMem, "_v2", size_t *, int)                                                        \
  X(cuDeviceGetPCIBusId, "", char *, int, int)                                                     \
  X(cuDevicePrimaryCtxRetain, "", CUcontext *, int)                                                \
  X(cuDevicePrimaryCtxGetState, "", int, unsigned *, int *)                                        \
  X(cuCtxGetCurrent, "", CUcontext *)                                                              \
  X(cuCtxGetId, "", CUcontext, unsigned long long *)                                               \
  X(cuCtxGetDevice, "", int *)                                                                     \
  X(cuCtxPushCurrent, "_v2", CUcontext)                                                            \
  X(cuCtxPopCurrent, "_v2", CUcontext *)                                                           \
  X(cuCtxSynchronize, "", void)                                                                    \
  X(cuModuleLoadData, "", CUmodule *, const void *)                                                \
  X(cuModuleUnload, "", CUmodule)                                                                  \
  X(cuModuleGetFunction, "", CUfunction *, CUmodule, const char *)                                 \
  X(cuFuncSetAttribute, "", CUfunction, int, int)                                                  \
  X(cuOccupancyMaxPotentialBlockSize, "", int *, int *, CUfunction, size_t (*)(int), size_t, int)  \
  X(cuOccupancyMaxActiveClusters, "", int *, CUfunction, const CUlaunchConfig *)                   \
  X(cuLaunchKernel, "", CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,    \
    unsigned, CUstream, void **, void **)                                                          \
  X(cuLaunchKernelEx, "", const CUlaunchConfig *, CUfunction, void **, void **)                    \
  X(cuTensorMapEncodeTiled, "", CUtensorMap *, int, unsigned, void *, const uint64_t *,            \
    const uint64_t *, const unsigned *, const unsigned *, int, int, int, int)                      \
  X(cuMemAlloc, "_v2", void **, size_t)                                                            \
  X(cuMemFree, "_v2", void *)                                                                      \
  X(cuMemHostRegister, "_v2", void *, size_t, unsigned)                                            \
  X(cuMemHostGetDevicePointer, "_v2", void **, void *, unsigned)                                   \
  X(cuMemHostUnregister, "", void *)                                                               \
  X(cuMemPoolCreate, "", CUmemoryPool *, const CUmemPoolProps *)                                   \
  X(cuMemPoolDestroy, "", CUmemoryPool)                                                            \
  X(cuMemPoolSetAttribute, "", CUmemoryPool, int, void *)                                          \
  X(cuMemAllocFromPoolAsync, "", void **, size_t, CUmemoryPool, CUstream)                          \
  X(cuMemFreeAsync, "", void *, CUstream)                                                          \
  X(cuMemcpyHtoDAsync, "_v2", void *, const void *, size_t, CUstream)                              \
  X(cuMemcpyDtoHAsync, "_v2", void *, const void *, size_t, CUstream)                              \
  X(cuMemcpyDtoDAsync, "_v2", void *, const void *, size_t, CUstream)                              \
  X(cuMemsetD8Async, "", void *, unsigned char, size_t, CUstream)                                  \
  X(cuStreamCreate, "", CUstream *, unsigned)                                                      \
  X(cuStreamDestroy, "_v2", CUstream)                                                              \
  X(cuStreamSynchronize, "", CUstream)                                                             \
  X(cuStreamQuery, "", CUstream)                                                                   \
  X(cuStreamIsCapturing, "", CUstream, int *)                                                      \
  X(cuThreadExchangeStreamCaptureMode, "", int *)                                                  \
  X(cuEventCreate, "", CUevent *, unsigned)                                                        \
  X(cuEventDestroy, "_v2", CUevent)                                                                \
  X(cuEventRecord, "", CUevent, CUstream)                                                          \
  X(cuEventSynchronize, "", CUevent)                                                               \
  X(cuEventElapsedTime, "", float *, CUevent, CUevent)

#define DRIVER_POINTER(name, suffix, ...) int (*name)(__VA_ARGS__);
typedef struct {
  DRIVER_FUNCTIONS(DRIVER_POINTER)
  int version, device_count;
  bool synchronous; // TKC_SYNC
} Driver;
#undef DRIVER_POINTER

// Filled by the first driver_start that succeeds, and never changed after.
extern Driver driver;

// Cheap once it has succeeded. It fails in a child that was forked after that.
tk_status driver_start(void);
bool driver_is_usable(void);

// The installed driver's version, or 0 if there is none. It starts nothing, so a fork is still
// safe.
int driver_version(void);

tk_status driver_failed(const CallSite *site, int code);

// A checked call: TRY(CU(cuStreamSynchronize, stream)).
#define CU(function, ...)                                                                          \
  __extension__({                                                                                  \
    int cuda_code = driver.function(__VA_ARGS__);                                                  \
    cuda_code ? driver_failed(CALL_SITE(function), cuda_code) : TK_OK;                             \
  })

// The same for a call that gives something back, after work that ended with `status`. The first
// failure is the one reported, and a driver that is shutting down is none.
#define CU_AFTER(status, function, ...)                                                            \
  driver_released(status, CALL_SITE(function), driver.function(__VA_ARGS__))

tk_status driver_released(tk_status status, const CallSite *site, int code);

#endif
