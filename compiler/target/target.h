// What the planner knows of a GPU: one row of a table, with its capacities, instructions and rates.
#ifndef TKC_TARGET_TARGET_H
#define TKC_TARGET_TARGET_H

#include "runtime/gpu.h"

#include <stdbool.h>

enum { LARGEST_CLUSTER = 8 }; // of blocks, on every whole GPU that has clusters

typedef enum {
  HAS_ASYNC_COPY = 1,     // cp.async
  HAS_MMA = 2,            // mma.sync on f16, bf16, TF32 and 8-bit integers
  HAS_VECTOR_ATOMICS = 4, // red.v4.f32
  HAS_WGMMA = 8,          // wgmma, and the TMA loads that feed it
  HAS_CLOSE_TANH = 16,    // tanh.approx was measured to be within 2^-16, where PTX promises 2^-11
  HAS_TCGEN05 = 32, // the tensor cores' instructions that follow wgmma, which tkc does not use
  HAS_SPECIFIC_CODE = 64, // an architecture such as sm_90a, whose code runs on no later one
  NEEDS_MORE_REGISTERS =
      128,                // ptxas takes more registers for the same code than it does up to sm_90
  HAS_FAST_F64_MMA = 256, // mma.sync on f64, at twice the rate of the f64 lanes
  HAS_F8_MMA = 512,       // the tensor cores take 8-bit floats
  HAS_PAIRED_EXTREMES = 1024, // max and min on both 16-bit halves of a word, integers too
  HAS_LAUNCH_OVERLAP = 2048,  // griddepcontrol
} Feature;

typedef struct {
  const char *name; // "this GPU" for a device that has no row
  int arch;         // 80 for sm_80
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

// Each gives null if there is no such row.
const Target *target_row(int index);
const Target *target_named(const char *name);

// The usual card of the architecture, or of the nearest older one that the table has.
const Target *usual_target(int arch);

// The device's row, known by its multiprocessors and its memory's rate. A device that has none gets
// the instructions of its architecture, and rates from its own clocks.
Target target_of_gpu(const Gpu *gpu);

// The same GPU, with only the instructions, shared memory and clusters that `row` has as well.
Target target_limited_to(Target target, const Target *row);

#endif
