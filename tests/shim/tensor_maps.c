// The fake driver's tensor maps, with the real one's rules.
#include "tests/shim/calls.h"
#include "tests/shim/host.h"

#include <stdint.h>

int cuTensorMapEncodeTiled(ShimTensorMap *map, int type, unsigned rank, void *first,
                           const uint64_t *extents, const uint64_t *strides, const unsigned *box,
                           const unsigned *steps, int interleave, int swizzle, int promotion,
                           int fill) {
  (void)promotion;
  PASS_ON(shim_enter(__func__));
  *map = (ShimTensorMap){first, .rank = rank, .element_bytes = type ? 2 * type : 1,
                         .swizzle_bytes = swizzle ? 16 << swizzle : 0};
  unsigned row_bytes = box[0] * map->element_bytes;
  if (rank < 1 || rank > 5 || (uintptr_t)first % 16 || interleave || fill || row_bytes % 16 ||
      (swizzle && row_bytes > map->swizzle_bytes))
    return INVALID_VALUE;
  for (unsigned d = 0; d < rank; d++) {
    if (!extents[d] || extents[d] > UINT32_MAX || !box[d] || box[d] > 256 || !steps[d] ||
        steps[d] > 8 || (d && (strides[d - 1] % 16 || strides[d - 1] >> 40)))
      return INVALID_VALUE;
    map->extents[d] = extents[d];
    map->strides[d] = d ? (long long)strides[d - 1] : map->element_bytes;
    map->box[d] = box[d];
    map->steps[d] = steps[d];
  }
  return 0;
}
