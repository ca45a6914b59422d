// What the driver reports of a GPU.
#ifndef TKC_RUNTIME_GPU_H
#define TKC_RUNTIME_GPU_H

typedef struct {
  int arch; // 90 for sm_90
  int multiprocessors, shared_bytes, l2_bytes, memory_bus_bits;
  int kilohertz, memory_kilohertz; // at their peaks
} Gpu;

#endif
