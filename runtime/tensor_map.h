// Encoding a plan's tensor maps at launch.
#ifndef TKC_RUNTIME_TENSOR_MAP_H
#define TKC_RUNTIME_TENSOR_MAP_H

#include "runtime/driver.h"
#include "runtime/plan.h"

// The driver's numbers for these. Copies move bits, so the type is any of the right size.
static inline int tensor_map_type(const TensorMap *map) {
  return map->element_bytes == 8 ? 4 : map->element_bytes / 2;
}
static inline int tensor_map_swizzle(const TensorMap *map) {
  return map->swizzle_bytes == 128 ? 3 : map->swizzle_bytes / 32;
}
static inline int tensor_map_promotion(const TensorMap *map) { return map->fetches_ahead ? 3 : 2; }

// The map of an empty tensor is left blank, and the kernel must not copy through it.
tk_status tensor_map_encode(CUtensorMap *encoded, const TensorMap *map, uintptr_t address,
                            const Call *call);

#endif
