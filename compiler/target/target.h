// What the planner knows of a GPU: one row of a table, with its capacities, instructions and rates.
#ifndef TKC_TARGET_TARGET_H
#define TKC_TARGET_TARGET_H

#include <stdbool.h>

enum { LARGEST_CLUSTER = 8 }; // of blocks, on every whole GPU that has clusters

typedef enum {
  HAS_ASYNC_COPY = 1,     // cp.async
  HAS_MMA = 2,            // mma.sync on f16, bf16 and TF32
  HAS_VECTOR_ATOMICS = 4, // red.v4.f32
  HAS_WGMMA = 8,          // wgmma, and the TMA loads that feed it
  HAS_CLOSE_TANH = 16,    // tanh.approx was measured to be within 2^-16, where PTX promises 2^-11
} Feature;

typedef struct {
  const char *name;
  int arch; // 80 for sm_80
  int multiprocessors;
  int shared_bytes;    // the most that one block may opt in to
  int largest_cluster; // of blocks; 1 where there are no clusters
  unsigned features;
  int resident_threads; // on one multiprocessor

  double megahertz;   // under load
  double memory_rate; // of a large copy, reads and writes together, in bytes a microsecond
  double l2_bytes;
  int lanes, f64_lanes; // operations that one multiprocessor starts in a cycle
  int mma_rate;         // 16-bit floating-point operations of its tensor cores in a cycle
} Target;

static inline bool target_has(const Target *target, Feature feature) {
  return target->features & feature;
}

// The usual card of the architecture, or of the nearest older one that the table has.
Target target_of_arch(int arch);

#endif
