// What passes between a compiled module and the fake driver that runs it. This is C and C++.
#ifndef TKC_SHIM_HOST_H
#define TKC_SHIM_HOST_H

typedef struct {
  unsigned x, y, z;
} ShimDims;

typedef struct {
  unsigned long long value; // the source lane's
  unsigned ballot;          // the lanes whose value is not 0
} ShimExchange;

typedef struct {
  ShimDims thread, block, threads, blocks; // of the thread that is running
  unsigned lane, cluster_rank;

  // Each of these five lets other threads run. A block's barrier counts the true predicates.
  ShimExchange (*meet_warp)(unsigned mask, unsigned long long value, int source);
  unsigned (*active_lanes)(void);
  int (*meet_block)(int predicate, int line);
  void (*meet_cluster)(void);
  void (*yield)(void);

  // The running block's copy of the variable `key`; a null key means the dynamic shared memory.
  void *(*shared)(const void *key, unsigned long bytes, unsigned long alignment);
  void *(*in_block)(const volatile void *shared, unsigned rank);
  void (*fault)(const char *what);
} ShimHost;

// What the fake driver keeps in a CUtensorMap.
typedef struct {
  char *first;
  long long strides[5]; // in bytes
  unsigned extents[5];
  unsigned short box[5], steps[5];
  unsigned char rank, element_bytes, swizzle_bytes;
} ShimTensorMap;

// A module has one of these for each kernel, named tk_shim_kernel_NAME.
typedef struct {
  void (*run)(ShimHost *host, void **arguments);
  int most_threads, cluster;
} ShimKernel;

#endif
